-- The fast path of `release.lua`: a writer, or the only reader, frees a lock that no waiter has
-- marked. It comes before every helper.

local served = {}

do
  local argv, keys, call, match = ARGV, KEYS, redis.call, string.match
  local values, freed = call('MGET', unpack(keys, 1, #argv - 1)), {}
  local left, stem, stems_read, position = #values, nil, -2, 1
  for i = 1, left do
    local mode, token_at = match(values[i] or '', '^rl1:([wr])%-:%d+:()')
    local is_free = mode and string.sub(values[i], token_at) == argv[i]
    if is_free and mode == 'r' then
      while stems_read < i do
        stems_read, stem, position = stems_read + 1, struct.unpack('>I2c0', argv[#argv], position)
      end
      local shares = redis.pcall('ZRANGE', stem .. ':readers', '0', '1')
      is_free = shares[1] == argv[i] and not shares[2]
      if is_free then
        freed[#freed + 1], freed[#freed + 2] = stem .. ':readers', stem .. ':details'
      end
    end
    if is_free then
      served[i], freed[#freed + 1], left = 1, keys[i], left - 1
    end
  end
  if freed[1] then
    call('DEL', unpack(freed))
  end
  if left == 0 then
    return served
  end
end
