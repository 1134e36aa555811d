-- Serving the requests of a batch one by one.

local key, stem -- those of the request being served

-- Serves each request that has no reply yet. One that fails answers with the error's text, and
-- spares the rest.
local function each(serve, arg_count, key_count)
  key_count = key_count or 2
  for i = 0, #ARGV / arg_count - 1 do
    if not replies[i + 1] then
      key, stem = KEYS[i * key_count + 1], KEYS[i * key_count + 2]
      local ok, reply = pcall(serve, unpack(ARGV, i * arg_count + 1, (i + 1) * arg_count))
      if not ok then
        reply = type(reply) == 'table' and reply.err or tostring(reply)
      end
      replies[i + 1] = reply
    end
  end
  return replies
end
