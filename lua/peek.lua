-- Says how a lock is held, at a cost that does not depend on how many hold it or wait for it.

---@param with_leader '0'|'1'
---@return table # {mode or '', a writer's token, the weight of all permits, the first members of a
---                 writer's details}, or {} if the lock is free
local function peek(with_leader)
  require_primary(stem)
  if grace_left() then
    return recovering() -- the holders may yet reclaim
  end
  local hold = parse(call('GET', key))
  if not hold then
    return {}
  end
  local writer, details = hold.mode == 'w' and hold.token or '', {}
  if hold.weight then
    remove_expired(hold) -- so that only the first to ask pays for a dead holder's permits
  elseif with_leader == '1' and writer ~= '' then
    -- A leader's hold has one guard, and so three members.
    local score = score_of(writer)
    details = call('ZRANGE', stem .. ':details', score, score, 'BYSCORE', 'LIMIT', 0, 3)
  end
  return { hold.mode or '', writer, hold.weight or 0, details }
end

return each(peek, 1)
