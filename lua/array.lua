-- The record of a segmented array: a string "rl1:<count>" that never expires.

---@param action 'open'|'read'|'remove' `open` makes a missing record; `remove` only one of `count`
---@return integer # the count on record, 0 for none, or -1 if the key holds something else
local function array(action, count)
  require_primary(stem)
  local record = 'rl1:' .. count
  local found = call('GET', key)
  if not found and action == 'open' then
    call('SET', key, record)
    found = record
  elseif found == record and action == 'remove' then
    call('DEL', key)
  end
  return found and (tonumber(string.match(found, '^rl1:([1-9]%d*)$')) or -1) or 0
end

return each(array, 2)
