-- Tries what the other scripts rely on, before a client takes its first lock on a server.
--
-- KEYS  a key that does not exist, and is gone again afterwards
-- ARGV  another such key in the same slot, which is left undeclared on purpose

local call, key = redis.call, KEYS[1]

-- As large as a fence, and odd, so that any rounding shows.
local LARGE, LARGE_TEXT = 2 ^ 52 + 1, '4503599627370497'

local function expect(is_right, what)
  if not is_right then
    error(what, 0)
  end
end

local function try_sorted_set()
  local time = call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  call('ZADD', key, 'GT', LARGE_TEXT, 'member')
  call('PEXPIREAT', key, string.format('%.0f', now + 60000))
  local left = call('PTTL', key)
  expect(left > 0 and left <= 120000, 'keys do not expire by the clock that TIME reads')
  local found = call('ZRANGE', key, 0, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
  expect(tonumber(found[2]) == LARGE, 'a sorted set does not keep a large score')
end

expect(string.format('%.0f', LARGE) == LARGE_TEXT, 'Lua does not print a large number exactly')
expect(struct.unpack('>I2c0', '\0\1ab') == 'a', 'struct.unpack misreads a string')
expect(#redis.sha1hex('') == 40, 'redis.sha1hex gives no digest')

-- A full server lets a script write freely once its first write has needed no memory.
call('ZREM', key, 'member')
local passed, failure = pcall(try_sorted_set)
call('ZREM', key, 'member')
if not passed then
  return type(failure) == 'table' and failure.err or tostring(failure)
end

-- Kvrocks checks only the keys that a script writes to, and its refusal escapes `redis.pcall`.
local allows_undeclared_keys = pcall(call, 'ZREM', ARGV[1], 'member')

-- Asks the ACL, since a command that is tried and denied shows in the server's security log.
local function if_allowed(command, ...)
  local exists, is_allowed = pcall(redis.acl_check_cmd, command, key, ...)
  return exists and is_allowed and command
end

local delete_command = if_allowed('DELEX', 'IFEQ', '') or if_allowed('DELIFEQ', '') or ''
return { LARGE, allows_undeclared_keys and 1 or 0, delete_command }
