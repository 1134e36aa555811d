-- Takes the lock away from the grant that `inspect` saw. The caller's token holds it until the
-- caller releases that, so a repeat can tell its own work from the holder's release.
-- A string with no TTL may be an application's data, and stays.

-- Whether the writer with this fence has become a reader, and still holds.
---@param hold Hold
---@param writers_fence string
local function was_downgraded(hold, writers_fence)
  local former_fence, token = string.match(hold.token or '', '^(%d+)>(.*)$')
  return former_fence == writers_fence and holds(hold, token)
end

---@param seen string that grant's version
---@param downgraded_from string unless it is 0, the fence that the grant had as a writer's
---@param token string a permit's if the lock is a semaphore
---@param lease string milliseconds
---@return 0|1|table # whether it removed that grant
local function force_unlock(seen, downgraded_from, token, lease)
  require_primary(stem)
  if grace_left() then
    return recovering() -- the holder would only reclaim it
  end
  local value = call('GET', key)
  local hold = parse(value) or {}
  if holds(hold, token) then
    return 1
  elseif version(value) ~= seen or call('PTTL', key) == -1 then
    return 0
  elseif downgraded_from ~= '0' and not was_downgraded(hold, downgraded_from) then
    return 0
  end
  recall(hold)
  call('DEL', key, stem .. ':readers', stem .. ':details')
  local weight = permit_of(token)
  use_queue(weight)
  hand_over(grant(nil, token, weight and 's' or 'w', lease))
  return 1
end

return each(force_unlock, 4)
