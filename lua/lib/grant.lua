-- Granting a lock, and the fence that each grant carries.
--
-- The counter holds the last fence given out. The next is above it and not below the clock,
-- so fences keep rising if either the counter is lost or the clock steps back. The grants of
-- one batch share a fence: no two of them that can be used are of the same lock.

local counter = KEYS[#KEYS]
local batch_fence, fence_saved

---@return integer
local function last_fence()
  local last = tonumber(call('GET', counter))
  -- Lua counts exactly up to 2^53, which the clock reaches in the year 2255.
  return last and last < 2 ^ 53 - 1 and last or 0
end

-- The fence of this batch. Asking writes nothing, so a refused request leaves no trace.
---@return integer
local function next_fence()
  batch_fence = batch_fence or math.max(math.floor(last_fence()) + 1, micros())
  return batch_fence
end

---@return integer
local function spend_fence()
  if not fence_saved then
    call('SET', counter, format('%d', next_fence()))
    fence_saved = true
  end
  return batch_fence
end

---@param hold Hold?
local function has_room(hold, mode)
  return not hold or (hold.mode == 'r' and mode == 'r')
end

-- Adds `claim` to the readers in `hold`, or with no `hold` makes it the only holder.
---@param hold Hold?
---@return Hold
local function grant(hold, claim, mode, lease)
  if not hold then
    hold = { mode = mode, marked = false, fence = spend_fence(), claim = mode == 'w' and claim or '' }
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
