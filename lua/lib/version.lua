-- Names one grant, whoever made it, so that it can be removed without touching a later one.

---@return string # empty when the lock is free
local function version(value)
  local hold = parse(value)
  if not hold then
    return ''
  end
  return redis.sha1hex(hold.mode and format('%s%d', hold.mode, hold.fence) or value)
end
