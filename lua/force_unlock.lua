-- Removes the grant that `inspect` saw, and hands the lock on. A repeat finds another version.

---@return 0|1 # whether it removed that grant
local function force_unlock(seen)
  require_primary(stem)
  if version(call('GET', key)) ~= seen then
    return 0
  end
  call('DEL', key, stem .. ':readers')
  hand_over(nil)
  return 1
end

return each(force_unlock, 1)
