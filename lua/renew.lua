-- Prolongs a hold. It never shortens one, and never makes one. The header is `w` for a batch of
-- writers, and `r` for one of shares.
--
-- On a cluster it declares only keys that exist while the lock is held, so that it runs even while
-- the slot is moving: the locks' keys, and for shares their sets.

---@param argument string the token
---@param grant_fence string
---@param lease string milliseconds
---@return number # 0 if the grant is gone; otherwise the clock, negative if the lock is marked
local function renew(argument, grant_fence, lease)
  local token, has_details = read_token(argument)
  local hold = read_hold()
  if hold and (hold.mode == 'w') == (header == 'w') and holds(hold, token, grant_fence) then
    prolong(hold, token, lease)
    if has_details then
      -- They may be on another node while the slot moves, which must not fail the renewal.
      pcall(keep_for, stem .. ':details', lease)
    end
    return hold.marked and -micros() or micros()
  end
  require_primary(token)
  return 0
end

return each(renew, 3)
