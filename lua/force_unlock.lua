-- Removes the grant that `inspect` saw, and hands the lock on. A repeat finds another version.
-- A string with no TTL may be an application's data, and stays.

---@param seen string that grant's version
---@return 0|1|table # whether it removed that grant
local function force_unlock(seen)
  require_primary(stem)
  if grace_left() then
    return recovering() -- the holder would only reclaim it
  end
  local value = call('GET', key)
  if version(value) ~= seen or call('PTTL', key) == -1 then
    return 0
  end
  local hold = parse(value) or {}
  recall(hold)
  call('DEL', key, stem .. ':readers', stem .. ':details')
  use_queue(hold.weight)
  hand_over(nil)
  return 1
end

return each(force_unlock, 1)
