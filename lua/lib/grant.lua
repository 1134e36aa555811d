-- Granting a lock, to one who asks or to the head of the line.

---@param hold Hold?
local function has_room(hold, mode)
  return not hold or (hold.mode == 'r' and mode == 'r')
end

-- Adds `claim` to the readers in `hold`, or with no `hold` makes it the only holder.
---@param hold Hold?
---@return Hold
local function grant(hold, claim, mode, lease)
  if not hold then
    local writer = mode == 'w' and claim or ''
    hold = { mode = mode, marked = false, fence = spend_fence(), claim = writer }
    call('SET', key, unparse(mode, false, hold.fence, hold.claim), 'PX', lease)
    if mode == 'r' then
      -- Shares that outlived an earlier key must not come back to life.
      call('DEL', stem .. ':readers')
    end
  end
  if mode == 'r' then
    add_share(claim, lease)
  end
  return hold
end

-- Reserves the lock for as many at the head of the line as it has room for, and leaves it
-- marked if any still wait.
---@param hold Hold?
---@return Hold?
local function hand_over(hold, caller)
  local brief = false
  while has_room(hold, 'r') do
    local waiter = first_waiter(caller)
    if not waiter or not has_room(hold, waiter.mode) then
      break
    end
    dequeue(waiter.claim)
    hold = grant(hold, waiter.claim, waiter.mode, waiter.reservation)
    brief = brief or waiter.reservation < REFRESH
    if waiter.claim ~= caller then
      notify(waiter, hold.fence)
    end
  end
  if brief then
    -- The new holder could die and expire before the next in line hears of its lease.
    notify(first_waiter(caller), 0)
  end
  if hold and hold.mode and hold.marked ~= (call('EXISTS', stem .. ':queue') == 1) then
    hold.marked = not hold.marked
    call('SETRANGE', key, 5, hold.marked and '+' or '-')
  end
  return hold
end
