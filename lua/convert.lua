-- Turns a hold into a write or a read hold with no gap, a new fence and the same expiry.
-- The new fence is also what makes a late repeat harmless.

---@param token string
---@param grant_fence string
---@param mode 'w'|'r'
---@return integer|table # the new fence, 0 if the hold is gone, or -1 if others read too
local function convert(token, grant_fence, mode)
  require_primary(token)
  if grace_left() then
    return recovering()
  end
  local hold = parse(call('GET', key))
  if not holds(hold, token) then
    return 0
  elseif not holds(hold, token, grant_fence) then
    return hold.mode == mode and hold.fence or 0
  end

  if hold.mode == 'r' then
    if not fit_to_shares(hold) then
      return 0
    elseif call('ZCARD', stem .. ':readers') > 1 then
      recall(hold)
      return -1
    end
  end
  local left = call('PTTL', key)
  if left < 0 then
    return 0
  elseif hold.mode == 'r' then
    call('DEL', stem .. ':readers')
  end
  use_queue(false)
  local converted = grant(nil, token, mode, digits(left + 1))
  if mode == 'r' then
    converted.token = digits(hold.fence) .. '>' .. token -- its guard keeps the old fence
    rewrite(converted)
  end
  return hand_over(converted).fence
end

return each(convert, 3)
