-- Records that a job is done and releases its lock, in one step. The record names its grant, so a
-- repeat finds that it has worked.

---@param argument string the token
---@param remember string for how many more milliseconds the job counts as done
---@param retention string
---@return 0|1 # whether the record is written
local function complete(argument, remember, retention)
  local token, has_details = read_token(argument)
  local record, hold = read_record(), parse(call('GET', key))
  if record and record.token == token then
    keep_for(stem .. ':done', 1) -- a write, so that a WAIT after it means something
  elseif holds(hold, token) then
    local times = digits(millis()) .. ':' .. digits(millis() + remember)
    local life = math.max(tonumber(remember), retention_for(hold, retention))
    local value = 'rl2:' .. digits(hold.fence) .. ':' .. times .. ':' .. token
    call('SET', stem .. ':done', value, 'PX', digits(life))
  else
    require_primary(token)
    return 0
  end
  if has_details then
    remove_details(token)
  end
  leave(hold, token)
  return 1
end

return each(complete, 3)
