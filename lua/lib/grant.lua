-- Granting a lock, to one who asks or to the head of the queue.

-- Whether the lock can take `token` as one more holder. Each permit is judged by its own limit.
---@param hold Hold?
---@param mode 'w'|'r'|'s'
---@param token string
local function has_room(hold, mode, token)
  if hold and hold.mode == 's' and mode == 's' then
    local weight, limit = permit_of(token)
    -- If the permits' set was evicted, nobody can renew them, and all must wait for the key to end.
    return weight and hold.weight + weight <= limit
      and (hold.weight == 0 or call('EXISTS', stem .. ':readers') == 1)
  end
  return not hold or (hold.mode == 'r' and mode == 'r')
end

-- Adds `token` to the shares in `hold`, or with no `hold` makes it the only holder.
---@param hold Hold?
---@param token string
---@param mode 'w'|'r'|'s'
---@param lease string|integer milliseconds
---@return Hold
local function grant(hold, token, mode, lease)
  if hold then
    put_share(hold, token, lease)
    return hold
  end
  hold = { mode = mode, marked = false, fence = save_fence() }
  create(hold, token, lease)
  return hold
end

---@param hold Hold
---@param marked boolean
local function mark(hold, marked)
  if hold.marked ~= marked then
    hold.marked = marked
    -- If the key has just expired, this makes one that ends with the mark.
    if call('SETRANGE', key, 5, marked and '+' or '-') == 6 then
      call('DEL', key)
    end
  end
end

-- Whether the queue in use is the one that this hold is handed to. A lock and a semaphore of one
-- name take each other for foreign holders.
---@param hold Hold
local function is_of_queue(hold)
  return hold.mode and (hold.mode == 's') == (share_mode == 's')
end

-- Reserves the lock for as many at the head of the queue as it has room for, and leaves it
-- marked if any still wait. In a grace it reserves nothing.
---@param hold Hold?
---@param own_token string? that of the request, whose reply makes a message needless
---@param own_channel string?
---@return Hold?
local function hand_over(hold, own_token, own_channel)
  local granted, is_brief = {}, false
  while not hold or hold.mode == share_mode do
    local waiter = first_waiter(own_channel)
    if not waiter or not has_room(hold, waiter.mode, waiter.token) then
      break
    elseif grace_left() then
      is_brief = true -- the waiter asks again, and so learns how long to wait
      break
    end
    dequeue(waiter.token)
    hold = grant(hold, waiter.token, waiter.mode, waiter.reservation)
    is_brief = is_brief or waiter.reservation < REFRESH
    if waiter.token ~= own_token then
      granted[#granted + 1] = waiter
    end
  end
  -- The new holder could die and expire before the next in the queue hears of its lease.
  local next_waiter = is_brief and first_waiter(own_channel) or nil
  if hold and is_of_queue(hold) then
    -- Only a message needs the demand, which costs more to find than whether anybody waits.
    local wanted = granted[1] and demand() or (call('EXISTS', queue) == 1 and 'h' or 'n')
    mark(hold, wanted ~= 'n')
    for _, waiter in ipairs(granted) do
      notify(waiter, hold.fence, wanted)
    end
  end
  notify(next_waiter, 0)
  return hold
end
