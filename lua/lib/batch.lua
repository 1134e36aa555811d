-- Every script serves a batch of requests, each about one lock.
--
-- KEYS  for each request, the lock's key and its stem; last, the fence counter
-- ARGV  for each request, the arguments of the script's function
--
-- The stem is how the names of the lock's helper keys start. No key has that name, so a
-- cluster never runs a script that declares it while the slot is half moved.

local call, format = redis.call, string.format
local replies = {}
