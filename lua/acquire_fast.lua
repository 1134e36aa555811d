-- The fast path of `acquire.lua`: a writer that is not in the queue takes a free lock. It need not
-- look at the queue, because a release that finds waiters never leaves the lock free.

do
  local try, argv, keys = redis.pcall, ARGV, KEYS
  local left, terms, lease, head = (#argv - 1) / 2, nil, nil, nil
  for i = 1, left do
    if argv[2 * i] ~= terms then
      terms = argv[2 * i]
      lease = string.match(terms, '^w (%d+) 0')
    end
    if lease and not grace_left() then
      head = head or 'rl1:w-:' .. next_fence() .. ':'
      local set = try('SET', keys[i], head .. argv[2 * i - 1], 'NX', 'PX', lease)
      if set and set.ok then
        replies[i], left = save_fence(), left - 1
      end
    end
  end
  if left == 0 then
    return replies
  end
end
