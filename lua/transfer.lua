-- Moves a write hold to a new claim: into a ticket, out of one, or to nobody, so that it runs
-- out. Late requests of the old claim then have no effect, and a ticket is good once.

---@param expiry 'exactly'|'at-least' how `lease` sets the time left
---@return 0|1 # whether the new claim holds the lock
local function transfer(claim, fence, new_claim, lease, expiry)
  require_primary(claim)
  local hold = parse(call('GET', key))
  if not hold or hold.mode ~= 'w' then
    return 0
  elseif holds(hold, claim, fence) then
    call('SET', key, unparse('w', hold.marked, hold.fence, new_claim), 'KEEPTTL')
    if expiry == 'exactly' then
      call('PEXPIRE', key, lease)
      notify(hold.marked and first_waiter(), 0)
    end
  elseif not holds(hold, new_claim, fence) then
    return 0
  end
  -- A repeat prolongs too, since its sender counts the lease from the repeat.
  if expiry == 'at-least' then
    prolong(hold, new_claim, lease)
  end
  return 1
end

return each(transfer, 5)
