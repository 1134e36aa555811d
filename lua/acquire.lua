-- Takes a lock, or a place in its queue. Waiters send it again to refresh their entry, and a
-- repeat that finds its own grant prolongs it. The header is "<via> <channel>".

---@param token string
---@param terms string "<mode> <lease> <place>", then " <request>" unless it is a try
---@return integer|table # the fence; {fence, demand or '', the clock} if others wait or share,
---                        with a 1 after that if the token had been granted before this request;
---                        or, if the lock is busy, {next expiry, place, 1 if the holder is foreign,
---                        2 if it may linger and nobody had asked for the lock, or else 0,
---                        the clock if it has a place}
local function acquire(token, terms)
  local mode, lease, old_place, request = string.match(terms, '^([wrs]) (%d+) (%d+) ?(%d*)$')
  local is_try, is_new, place = request == '', old_place == '0', 0
  use_queue(mode == 's')
  if grace_left() then
    return recovering()
  end

  local hold = parse(call('GET', key))
  if hold and hold.weight then
    remove_expired(hold) -- a dead holder's permits come back
  end
  local was_granted = holds(hold, token)
  if not was_granted then
    if is_try and hold and hold.marked and has_room(hold, mode, token) then
      hold = hand_over(hold) -- those who marked it may be dead
    end
    if is_new and has_room(hold, mode, token) and not (hold and hold.marked) then
      local granted = grant(hold, token, mode, lease)
      return hold and { hold.fence, '', micros() } or granted.fence
    end
    -- A waiter that was dropped as dead, because it had yet to subscribe, may meet a new holder.
    local was_marked = hold and hold.marked
    local is_news = is_new or not was_marked
    if is_try then
      require_primary(token)
    else
      local entry = mode .. ' ' .. lease .. ' ' .. request .. ' ' .. header
      place = enqueue(token, tonumber(old_place), entry)
      hold = hand_over(hold, token, string.sub(header, 3))
    end
    if not holds(hold, token) then
      local holder = is_of_queue(hold) and 0 or 1
      if is_news and recall(hold) then
        holder = was_marked and holder or 2
        mark(hold, true)
      end
      return { next_expiry(hold), place, holder, is_try and 0 or micros() }
    end
  end
  prolong(hold, token, lease)
  return { hold.fence, hold.marked and demand() or '', micros(), was_granted and 1 or nil }
end

return each(acquire, 2, served)
