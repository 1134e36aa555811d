-- Removes a claim, whether it holds the lock or waits for it, and hands the lock on.
-- A claim is never used after this, so a repeat finds nothing.

---@return 0|1 # whether the claim held the lock
local function release(claim)
  local hold = parse(call('GET', key))
  local held = holds(hold, claim)
  local marked = hold and hold.marked
  if held and hold.mode == 'w' then
    call('DEL', key)
    hold = nil
  elseif held then
    call('ZREM', stem .. ':readers', claim)
    hold = fit_to_readers() and hold or nil
  end
  if marked or not held then
    dequeue(claim)
    hand_over(hold)
  end
  return held and 1 or 0
end

return each(release, 1)
