-- Serving the requests of a batch one by one.

local key, stem -- those of the request being served

-- Serves each request that has no reply yet. One that fails answers with the error's text, and
-- spares the rest.
local function each(serve, arg_count)
  local stems, next_stem = ARGV[#ARGV], 1
  for i = 1, (#ARGV - 1) / arg_count do
    key, stem, next_stem = KEYS[i], struct.unpack('>I2c0', stems, next_stem)
    if not replies[i] then
      local ok, reply = pcall(serve, unpack(ARGV, (i - 1) * arg_count + 1, i * arg_count))
      if not ok then
        reply = type(reply) == 'table' and reply.err or tostring(reply)
      end
      replies[i] = reply
    end
  end
  return replies
end
