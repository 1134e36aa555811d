-- The fast path of `acquire.lua`: a writer or a reader that is not in the queue takes a free lock.
-- It need not look at the queue, because a release that finds waiters never leaves the lock free.
--
-- It comes before every helper, and so serves only the plainest case: any grace is long over, and
-- the clock is ahead of the counter, so that its digits are the fence.

local served = {}

if string.find(ARGV[2], '^[wr] %d+ 0') then
  local argv, keys, call, match = ARGV, KEYS, redis.call, string.match
  local list, left = argv[#argv], (#argv - 1) / 2
  local gate, position = struct.unpack('>I2c0', list)
  local stored, time = call('MGET', keys[#keys], keys[#keys - 1]), call('TIME')
  local fence = time[1] .. string.sub('00000' .. time[2], -6)
  local now, length, began = tonumber(fence), tonumber(gate), match(stored[2] or '', '^rl3:(%d+):')
  local is_open = gate == '' or (length and began and began + length * 2000 <= now)
  if is_open and stored[1] and #stored[1] == #fence and stored[1] < fence then
    local terms, mode, lease, head, stem, stems_read = nil, nil, nil, nil, nil, -1
    for i = 1, left do
      if argv[2 * i] ~= terms then
        terms = argv[2 * i]
        mode, lease = match(terms, '^([wr]) (%d+) 0')
        head = mode and 'rl1:' .. mode .. '-:' .. fence .. ':'
      end
      local set = head and redis.pcall('SET', keys[i], head .. argv[2 * i - 1], 'NX', 'PX', lease)
      if set and set.ok then
        if mode == 'r' then
          while stems_read < i do
            stems_read, stem, position = stems_read + 1, struct.unpack('>I2c0', list, position)
          end
          local shares, expiry = stem .. ':readers', string.sub(fence, 1, -4) + lease
          call('DEL', shares)
          call('ZADD', shares, string.format('%.0f', expiry), argv[2 * i - 1])
          call('PEXPIRE', shares, lease)
        end
        served[i], left = now, left - 1
      end
    end
    if next(served) then
      call('SET', keys[#keys], fence)
    end
    if left == 0 then
      return served
    end
  end
end
