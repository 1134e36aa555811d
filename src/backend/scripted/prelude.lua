-- The part of a script's surroundings that is simpler in Lua. An error raised from Rust would reach
-- the script as an object that it cannot read.
--
-- luacheck: globals redis struct string.format

local execute, sha1hex, whole_digits = ...
local byte, format, sub = string.byte, string.format, string.sub

redis, struct = { sha1hex = sha1hex }, {}

---@param ... string|number
---@return any
function redis.call(...)
  local reply, failure = execute(...)
  if failure then
    error(failure, 0)
  end
  return reply
end

---@param ... string|number
---@return any
function redis.pcall(...)
  local reply, failure = execute(...)
  return failure and { err = failure } or reply
end

-- The scripts write many whole numbers, for which C's `sprintf` is slow.
---@param pattern string
---@param ... any
---@return string
function string.format(pattern, ...)
  return pattern == '%.0f' and whole_digits((...)) or format(pattern, ...)
end

---@param layout string
---@param data string
---@param position integer?
---@return string item
---@return integer next_position
function struct.unpack(layout, data, position)
  local width = layout == '>I2c0' and 2 or layout == '>I4c0' and 4
  assert(width, 'the server in memory lacks this format of struct.unpack')
  local first, length = (position or 1) + width, 0
  for at = first - width, first - 1 do
    length = length * 256 + byte(data, at)
  end
  assert(first + length - 1 <= #data, 'data string too short')
  return sub(data, first, first + length - 1), first + length
end

---@param name string
local function refuse(_, name)
  error('Script attempted to access nonexistent global variable ' .. name, 2)
end
setmetatable(_G, { __index = refuse, __newindex = refuse })
