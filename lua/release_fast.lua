-- The fast path of `release.lua`: a writer frees a lock that no waiter has marked.

do
  local try, match, sub, argv, keys = redis.pcall, string.match, string.sub, ARGV, KEYS
  local served = 0
  for i = 1, #argv do
    local value = try('GET', keys[2 * i - 1])
    local claim_at = type(value) == 'string' and match(value, '^rl1:w%-:%d+:()')
    if claim_at and sub(value, claim_at) == argv[i] then
      replies[i], served = call('DEL', keys[2 * i - 1]), served + 1
    end
  end
  if served == #argv then
    return replies
  end
end
