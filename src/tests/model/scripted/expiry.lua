-- Goes before a script, to have keys expire while it runs, as they can on Kvrocks.
--
-- The last arguments are two keys, each with the number of the command before which it expires.
-- A key that the script has given a new expiry by then, or has deleted and made anew, stays.

local server, count, expires_at = redis, 0, {}
for _ = 1, 2 do
  local number = tonumber(table.remove(ARGV))
  expires_at[table.remove(ARGV)] = number
end

---@param send function `redis.call` or `redis.pcall`
---@return function
local function with_expiry(send)
  return function(command, ...)
    local words = { ... }
    count = count + 1
    server.call('SET', 'commands', count)
    for name, number in pairs(expires_at) do
      if number == count then
        server.call('DEL', name)
      end
    end
    local reply = send(command, ...)
    if command == 'PEXPIRE' or (command == 'SET' and reply and words[#words - 1] == 'PX') then
      expires_at[words[1]] = nil
    elseif command == 'DEL' then
      for _, name in ipairs(words) do
        expires_at[name] = nil
      end
    end
    return reply
  end
end

local redis = { -- luacheck: ignore
  call = with_expiry(server.call), pcall = with_expiry(server.pcall), sha1hex = server.sha1hex,
}
