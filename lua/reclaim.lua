-- Prolongs a hold that stands, and in a grace writes back one that the server has forgotten.

-- Later fences must be above this one, even if the clock is behind it.
---@param own_fence number
local function cover_fence(own_fence)
  if own_fence >= micros() and own_fence > (tonumber(read_counter()) or 0) then
    counter = digits(own_fence) .. '.0' .. digits(last_grant())
    call('SET', KEYS[#KEYS], counter)
  end
end

local is_primary

---@param token string
---@param terms string "<mode> <fence> <lease> <confirmed>", then " any" if the server may have the
---                    hold under another fence: on a quorum, or during a conversion
---@return number # the server's clock, or 0 if the hold is gone for good
local function reclaim(token, terms)
  local mode, fence_digits, lease, confirmed, any =
    string.match(terms, '^([wrs]) (%d+) (%d+) (%d+) ?(%a*)$')
  local own_fence, hold = tonumber(fence_digits), parse(call('GET', key))
  local is_same = hold and hold.mode == mode and (hold.fence == own_fence or any ~= '')
  if holds(hold, token) and (is_same or (any ~= '' and hold.fence > own_fence)) then
    prolong(hold, token, lease)
    return micros()
  end

  if not is_primary then
    require_primary(token) -- this write also lets a full server take the rest
    is_primary = true
  end
  local joins = is_same and is_shared(hold)
  local is_outranked = hold and not joins and (not hold.mode or hold.fence > own_fence)
  if is_outranked or not may_have_forgotten(token, confirmed) then
    return 0
  elseif joins then
    put_share(hold, token, lease)
  else
    if hold then
      call('DEL', stem .. ':readers', stem .. ':details')
    end
    create({ mode = mode, marked = false, fence = own_fence }, token, lease)
  end
  cover_fence(own_fence)
  return micros()
end

return each(reclaim, 2)
