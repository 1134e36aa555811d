-- The record of a segmented array: a string "rl1:<count>" that never expires.
--
-- A handle trusts the count for a moment after each `open`. So a removal is first prepared, waits
-- out that moment, and fails if there has been an `open` since. Meanwhile the hash <stem>:removals
-- has the number of those under `uses`, and under each removal's id what that was at its start.

local LONGEST_REMOVAL = 60000

---@param field string
---@param uses string|integer
local function note(field, uses)
  call('HSET', stem .. ':removals', field, uses)
  call('PEXPIRE', stem .. ':removals', LONGEST_REMOVAL)
end

---@param action 'open'|'read'|'prepare'|'remove' `open` makes a missing record
---@param count string with another on record, nothing is changed
---@param removal string its id
---@return integer # the count then on record, 0 for none, or -1 if the key holds something else
local function array(action, count, removal)
  require_primary(stem)
  local record, removals = 'rl1:' .. count, stem .. ':removals'
  local found = call('GET', key)
  if not found and action == 'open' then
    call('SET', key, record)
    found = record
  end
  if found == record then
    local uses = call('HGET', removals, 'uses')
    if action == 'open' and uses then
      note('uses', digits(uses + 1))
    elseif action == 'prepare' and not call('HGET', removals, removal) then
      note('uses', uses or '0')
      note(removal, uses or '0')
    elseif action == 'remove' and uses and call('HGET', removals, removal) == uses then
      call('DEL', key, removals)
      return 0
    end
  end
  return found and (tonumber(string.match(found, '^rl1:([1-9]%d*)$')) or -1) or 0
end

return each(array, 3)
