-- Ends a hold or a wait.

---@param argument string the token
---@return 0|1|table # whether the token held the lock, which a server in a grace may not know
local function release(argument)
  local token, has_details = read_token(argument)
  if has_details then
    remove_details(token)
  end
  return leave(parse(call('GET', key)), token) and 1 or recovering() or 0
end

return each(release, 1, served)
