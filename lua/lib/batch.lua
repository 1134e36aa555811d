-- Every script serves a batch of requests, each about one lock.
--
-- KEYS  each request's lock; any helper keys that the server wants declared; on a cluster a key
--       that never exists, and elsewhere the record of the grace; and last the fence counter
-- ARGV  each request's arguments, then one list: how to learn of a grace, the batch's header, and
--       each request's stem
--
-- A stem is how the names of a lock's helper keys start. The helpers are in the lock's slot, and
-- the missing key stands in for them: a cluster will not run the script while that slot is half
-- moved. A list is one argument, with each item after its length in two bytes, because an argument
-- costs the server nearly as much as a command.

local call, format = redis.call, string.format

-- Writes a whole number in full. `%d` overflows on a 32-bit server, and `..` rounds to 14 digits.
---@param number number
---@return string
local function digits(number)
  return format('%.0f', number)
end

local clock

-- The server's clock is read once for the batch, so all its requests happen at one instant.
---@return integer # microseconds
local function micros()
  if not clock then
    local time = call('TIME')
    clock = time[1] * 1000000 + time[2]
  end
  return clock
end
