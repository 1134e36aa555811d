-- Every script serves a batch of requests, each about one lock.
--
-- KEYS  for each request, the lock's key and its stem; last, the fence counter
-- ARGV  for each request, the arguments of the script's function
--
-- The stem is how the names of the lock's helper keys start. No key has that name, so a
-- cluster never runs a script that declares it while the slot is half moved.

local call, format = redis.call, string.format
local key, stem -- those of the request being served

-- Serves each request. One that fails answers with the error's text, and spares the rest.
local function each(serve, arg_count, key_count)
  key_count = key_count or 2
  local replies = {}
  for i = 0, #ARGV / arg_count - 1 do
    key, stem = KEYS[i * key_count + 1], KEYS[i * key_count + 2]
    local ok, reply = pcall(serve, unpack(ARGV, i * arg_count + 1, (i + 1) * arg_count))
    if not ok then
      reply = type(reply) == 'table' and reply.err or tostring(reply)
    end
    replies[i + 1] = reply
  end
  return replies
end

---@return integer # the server's clock in microseconds
local function micros()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end
