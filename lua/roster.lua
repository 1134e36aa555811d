-- Tells a worker how many share an array's segments, and how many of them came before it.
--
-- The workers are the holders of a semaphore's permits. <stem>:workers is a sorted set of their
-- tokens, scored by when each joined. It may lag or be lost, since each worker knows its own place.

local LAPSE = 3000 -- workers ask every second

---@param token string
---@param old_place string 0 for the last
---@return 0|table # {workers before it, workers, its place}, or 0 if the token holds no permit
local function roster(token, old_place)
  if grace_left() then
    return recovering() -- some workers may have yet to reclaim
  end
  local workers, hold = stem .. ':workers', parse(call('GET', key))
  if not holds(hold, token) then
    require_primary(token)
    return 0
  end
  -- The first write needs no memory, so a full server allows the rest.
  local place = call('PEXPIRE', workers, LAPSE) == 1 and tonumber(call('ZSCORE', workers, token))
  if not place then
    local last = tonumber(call('ZRANGE', workers, -1, -1, 'WITHSCORES')[2]) or 0
    place = old_place == '0' and math.max(last + 1, micros()) or tonumber(old_place)
    repeat
      call('ZADD', workers, digits(place), token)
    until call('PEXPIRE', workers, LAPSE) == 1
  end
  remove_expired(hold)
  local count = call('ZCARD', stem .. ':readers')
  -- Only the first to ask after a worker has gone reads them all.
  if call('ZCARD', workers) > count then
    for _, other in ipairs(call('ZRANGE', workers, 0, -1)) do
      if not holds(hold, other) then
        call('ZREM', workers, other)
      end
    end
  end
  return { math.max(count_through(workers, place, token) - 1, 0), count, place }
end

return each(roster, 2)
