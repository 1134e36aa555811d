-- The fast path of `acquire.lua`: a writer that is not in line takes a free lock. It need not look
-- at the line, because a release that finds waiters never leaves the lock free.

do
  local try, argv, keys = redis.pcall, ARGV, KEYS
  local count, served = #argv / 4, 0
  for i = 1, count do
    local claim, mode, lease, wait = argv[4 * i - 3], argv[4 * i - 2], argv[4 * i - 1], argv[4 * i]
    if mode == 'w' and (wait == '' or string.sub(wait, 1, 2) == '0 ') then
      if not fence then
        draw_fence()
      end
      local set = try('SET', keys[2 * i - 1], 'rl1:w-:' .. fence_text .. ':' .. claim, 'NX', 'PX', lease)
      if set and set.ok then
        replies[i], served = spend_fence(), served + 1
      end
    end
  end
  if served == count then
    return replies
  end
end
