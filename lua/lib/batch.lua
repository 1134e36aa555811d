-- Every script serves a batch of requests, each about one lock.
--
-- KEYS  each request's lock, then a key that never exists, then the fence counter
-- ARGV  each request's arguments, then all their stems, each after its length in two bytes
--
-- A stem is how the names of a lock's helper keys start. The helpers are in the lock's slot, and
-- the missing key stands in for them: a cluster will not run the script while that slot is half
-- moved. The stems are packed because an argument costs nearly as much as a command.

local call, format = redis.call, string.format
local replies = {}
