-- Serving the requests of a batch one by one.

local header -- what the batch's requests have in common, which differs from script to script
local key, stem -- those of the request being served

-- Serves each request that has no reply yet. One that fails answers with the error's text, and
-- the rest are still served.
---@param serve function
---@param arg_count integer how many arguments each request has
---@param found table? the replies that a fast path has found
local function each(serve, arg_count, found)
  local list, replies = ARGV[#ARGV], found or {}
  local _, position = struct.unpack('>I2c0', list)
  header, position = struct.unpack('>I2c0', list, position)
  for i = 1, (#ARGV - 1) / arg_count do
    key, stem, position = KEYS[i], struct.unpack('>I2c0', list, position)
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
