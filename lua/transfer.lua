-- Moves a write hold to a new token: into a ticket, out of one, or to nobody, so that it runs
-- out. Late requests of the old token then have no effect, and a ticket is good once. A ticket is
-- renewed by moving it to itself.

---@param argument string the old token
---@param grant_fence string
---@param new_token string
---@param lease string milliseconds
---@param expiry 'exactly'|'at-least'|'resume' how `lease` sets the time left; `resume` exactly
---@return number|table # the clock if the new token holds the lock, and otherwise 0
local function transfer(argument, grant_fence, new_token, lease, expiry)
  local token, has_details = read_token(argument)
  require_primary(token)
  if expiry == 'resume' and grace_left() then
    return recovering()
  end
  if has_details then
    remove_details(token)
  end
  local hold = parse(call('GET', key))
  if not hold or hold.mode ~= 'w' then
    return 0
  elseif not holds(hold, new_token, grant_fence) then
    if not holds(hold, token, grant_fence) then
      return 0
    end
    hold.token = new_token
    if expiry == 'at-least' then
      rewrite(hold)
    else
      create(hold, new_token, lease)
      use_queue(false)
      notify(hold.marked and first_waiter() or nil, 0)
    end
  end
  -- A repeat prolongs too, since its sender counts the lease from the repeat.
  if expiry ~= 'exactly' then
    prolong(hold, new_token, lease)
  end
  return micros()
end

return each(transfer, 5)
