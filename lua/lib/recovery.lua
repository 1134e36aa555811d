-- What a grace means for a request.

-- A reclaim may raise the counter. It then keeps the true value as a fraction, "<raised>.0<last
-- grant>", which is lost on any script that draws a fence.
---@return number # the fence of the last grant that the server remembers, in this slot
local function last_grant()
  return tonumber(string.match(read_counter(), '%.0(%d+)$') or counter) or 0
end

---@return table? # the answer to a request that must wait, if there is a grace
local function recovering()
  return grace_left() and { 'grace', grace_left(), last_grant() }
end

-- Whether the server may have forgotten `token` in an event that this grace is for. If it remembers
-- a later grant, its data is from a time when it had the hold, so the hold was removed since. That
-- does not follow if the token is still in the queue, where it was before its grant.
---@param token string
---@param confirmed string the server's clock when it last confirmed the hold
local function may_have_forgotten(token, confirmed)
  local queue_name = stem .. (permit_of(token) and ':permit-queue' or ':queue')
  return grace_left() and (grace_length or tonumber(string.sub(gate, 2)) > micros())
    and (last_grant() <= tonumber(confirmed) or call('ZSCORE', queue_name, token))
end
