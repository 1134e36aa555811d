-- Takes a lock, or a place in its line. Waiters send it again to refresh their entry, and a
-- repeat that finds its own grant prolongs it.

---@return integer # milliseconds until the first of the holders' leases ends, or -1
local function next_expiry(hold)
  if hold.mode == 'r' then
    local now = millis()
    local first = call('ZRANGE', stem .. ':readers', format('%d', now), '+inf',
      'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
    if first then
      return first - now
    end
  end
  return call('PTTL', key)
end

---@param terms string "<mode> <lease> <place>", then " <stamp> <via> <channel>" unless it is a try
---@return integer|integer[] # the fence, or {next expiry, place, 1 if the holder is foreign}
local function acquire(claim, terms)
  local mode, lease, place, contact = string.match(terms, '^([wr]) (%d+) (%d+)(.*)$')
  place = contact ~= '' and tonumber(place)
  local in_line = place and place > 0

  local hold = parse(call('GET', key))
  if not holds(hold, claim) then
    if not place and hold and hold.marked and has_room(hold, mode) then
      hold = hand_over(hold) -- those who marked it may be dead
    end
    if not in_line and has_room(hold, mode) and not (hold and hold.marked) then
      return grant(hold, claim, mode, lease).fence
    end
    if place then
      place = enqueue(claim, place, mode .. ' ' .. lease .. contact)
      hold = hand_over(hold, claim)
    else
      require_primary(claim)
    end
    if not holds(hold, claim) then
      return { next_expiry(hold), place or 0, hold.mode and 0 or 1 }
    end
  end
  prolong(hold, claim, lease)
  return hold.fence
end

return each(acquire, 2)
