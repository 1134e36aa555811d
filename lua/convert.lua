-- Turns a hold into a write or a read hold with no gap, a new fence and the same expiry.
-- The new fence is also what makes a late repeat harmless.

---@param mode 'w'|'r'
---@return integer # the new fence, 0 if the hold is gone, or -1 if others read too
local function convert(claim, fence, mode)
  require_primary(claim)
  local hold = parse(call('GET', key))
  if not holds(hold, claim) then
    return 0
  elseif not holds(hold, claim, fence) then
    return hold.mode == mode and hold.fence or 0
  end

  if hold.mode == 'r' then
    fit_to_readers()
    if call('ZCARD', stem .. ':readers') > 1 then
      return -1
    end
    call('DEL', stem .. ':readers')
  end
  hold = grant(nil, claim, mode, format('%d', call('PTTL', key) + 1))
  return hand_over(hold).fence
end

return each(convert, 3)
