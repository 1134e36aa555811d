-- On a quorum, records the fence that a majority agreed on, so that any later majority, which
-- shares a server with this one, draws a larger fence.

---@return 0|1 # whether the claim still holds the lock here
local function raise_fence(claim, fence)
  if not holds(parse(call('GET', key)), claim) then
    return 0
  end
  local counter = KEYS[#KEYS]
  local last = tonumber(call('GET', counter))
  if not (last and last >= tonumber(fence) and last < 2 ^ 53 - 1) then
    call('SET', counter, fence)
  end
  return 1
end

return each(raise_fence, 2)
