-- Prolongs a hold. It never shortens one, and never makes one.
--
-- It declares only keys that exist while the lock is held, so a cluster runs it even while the
-- slot is moving: the locks' keys, and for a batch of readers their sets.

local for_readers = #KEYS > (#ARGV - 1) / 3

---@return 0|1 # whether the grant still stands
local function renew(claim, fence, lease)
  local value = redis.pcall('GET', key)
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then
    error(value.err, 0)
  end
  local hold = type(value) == 'string' and parse(value)
  if hold and hold.mode == (for_readers and 'r' or 'w') and holds(hold, claim, fence) then
    prolong(hold, claim, lease)
    return 1
  end
  require_primary(claim)
  return 0
end

return each(renew, 3)
