-- Goes before a script, to run it on a real server at a time of the test's choosing.
--
-- The last argument is that time in microseconds, years ahead of the server's own clock, so no key
-- expires by itself. The hash `expiries` has each key's expiry, and the keys that are past it are
-- removed first. Messages are also added to the list `messages`, if anyone hears them.

local server, now_micros = redis, tonumber(table.remove(ARGV))
local now = math.floor(now_micros / 1000)

local expiries = server.call('HGETALL', 'expiries')
for i = 1, #expiries, 2 do
  if tonumber(expiries[i + 1]) < now and server.call('PTTL', expiries[i]) >= 0 then
    server.call('DEL', expiries[i])
  end
end

---@param name string
---@param expiry integer milliseconds
---@return 0|1
local function expire_at(name, expiry)
  local text = string.format('%.0f', expiry)
  server.call('HSET', 'expiries', name, text)
  return server.call('PEXPIREAT', name, expiry > now and text or 1)
end

---@param send function `redis.call` or `redis.pcall`
---@return function
local function at_this_time(send)
  return function(command, ...)
    local words = { ... }
    if command == 'TIME' then
      return { tostring(math.floor(now_micros / 1000000)), tostring(now_micros % 1000000) }
    elseif command == 'INFO' then
      return 'run_id:0\r\n' -- as the server in memory answers
    elseif command == 'PEXPIRE' or command == 'PEXPIREAT' then
      return expire_at(words[1], words[2] + (command == 'PEXPIRE' and now or 0))
    end
    local reply = send(command, ...)
    if command == 'PTTL' and reply >= 0 then
      return server.call('HGET', 'expiries', words[1]) - now
    elseif command == 'SET' and reply and reply.ok and words[#words - 1] == 'PX' then
      expire_at(words[1], now + words[#words])
    elseif command == 'PUBLISH' and reply > 0 then
      server.call('RPUSH', 'messages', words[1], words[2])
    end
    return reply
  end
end

local redis = { -- luacheck: ignore
  call = at_this_time(server.call), pcall = at_this_time(server.pcall), sha1hex = server.sha1hex,
}
