-- Reads or removes the record that a job was done.

---@param action 'read'|'keep'|'remove' `keep` prolongs any record but `known`; `remove` only that
---@param known string the fence of a record that the caller has read, or 0
---@param retention string
---@return table # the record as it was found
local function use_record(action, known, retention)
  require_primary(stem)
  if action ~= 'read' and grace_left() then
    return recovering() -- a lost record may yet be written again
  end
  local record = read_record()
  local is_known = record and record.fence == tonumber(known)
  if action == 'remove' and is_known then
    call('DEL', stem .. ':done')
  elseif action == 'keep' and record and not is_known then
    keep_for(stem .. ':done', retention)
  end
  return show_record(record)
end

return each(use_record, 3)
