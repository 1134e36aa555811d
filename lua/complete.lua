-- Records that a job is done and releases its lock, in one step. The record names its grant, so a
-- repeat finds that it has worked. In a grace, a hold that the server has forgotten will do.

---@param argument string the token
---@param remember string for how many more milliseconds the job counts as done
---@param retention string
---@param grant_fence string
---@param confirmed string the clock when the server last confirmed the hold
---@return integer # the clock, or 0 if the record is not written
local function complete(argument, remember, retention, grant_fence, confirmed)
  local token, has_details = read_token(argument)
  local record, hold = read_record(), parse(call('GET', key))
  local is_newest = not record or record.fence < tonumber(grant_fence)
  if record and record.token == token then
    keep_for(stem .. ':done', 1) -- a write, so that a WAIT after it means something
  elseif holds(hold, token) or (is_newest and may_have_forgotten(token, confirmed)) then
    write_record(token, grant_fence, remember, retention)
  else
    require_primary(token)
    return 0
  end
  if has_details then
    remove_details(token)
  end
  leave_job(hold, token)
  return micros()
end

return each(complete, 5)
