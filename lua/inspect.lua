-- Describes a lock, and changes nothing.

---@return table # {version, mode or '', {{claim, milliseconds left}…}, {{claim, mode}…}}
local function inspect()
  require_primary(stem)
  local value = call('GET', key)
  local hold = parse(value)
  local holders, waiters = {}, {}

  if hold and hold.mode == 'r' then
    local now = millis()
    local shares = call('ZRANGE', stem .. ':readers', format('%d', now), '+inf',
      'BYSCORE', 'WITHSCORES')
    for i = 1, #shares, 2 do
      holders[#holders + 1] = { shares[i], shares[i + 1] - now }
    end
  end
  -- A key whose readers were evicted still keeps writers out, so it shows as a nameless holder.
  if hold and #holders == 0 then
    holders[1] = { hold.claim or '', call('PTTL', key) }
  end

  for _, claim in ipairs(call('ZRANGE', stem .. ':queue', 0, -1)) do
    local waiter = read_waiter(claim)
    if waiter and is_listening(waiter) then
      waiters[#waiters + 1] = { claim, waiter.mode }
    end
  end
  return { version(value), hold and hold.mode or '', holders, waiters }
end

return each(inspect, 1)
