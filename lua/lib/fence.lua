-- The fence that each grant carries.
--
-- The counter holds the last fence given out. The next is above it and not below the clock,
-- so fences keep rising if either the counter is lost or the clock steps back. The grants of
-- one batch share a fence: no two of them that can be used are of the same lock.

local fence, fence_text, fence_saved

-- Works out this batch's fence. It writes nothing, so a refused request leaves no trace.
---@return string
local function next_fence()
  local last = tonumber(read_counter())
  fence = micros()
  -- Lua counts exactly up to 2^53, which the clock reaches in the year 2255.
  if last and last >= fence and last < 2 ^ 53 - 1 then
    fence = math.floor(last) + 1
  end
  fence_text = digits(fence)
  return fence_text
end

---@return integer # this batch's fence, now in the counter
local function save_fence()
  if not fence_saved then
    if not fence then
      next_fence()
    end
    call('SET', KEYS[#KEYS], fence_text)
    fence_saved = true
  end
  return fence
end
