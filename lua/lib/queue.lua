-- The line of waiting clients.
--
-- key              type        content
-- <stem>:queue     sorted set  claim, scored by its place in line
-- <stem>:waiters   hash        claim → "<refreshed> <mode> <lease> <stamp> <via> <channel>"
--
-- <refreshed>  the server's clock, in milliseconds, when the waiter last asked
-- <stamp>      the client's clock when it sent that request; a hand-over echoes it, since the
--              client must count its lease from an instant before the grant
-- <via>        how the waiter hears: `c` a channel, `s` a shard channel, `p` by polling

local REFRESH = 1000 -- waiters ask again at least this often
local LAPSE = 2500 -- an entry that is not refreshed for this long is dead
local RESERVATION = 3000 -- a hand-over lasts at most this long from the last refresh

-- Puts a waiter in line, or refreshes it. Place 0 asks for the end of the line.
---@return integer place
local function enqueue(claim, place, details)
  local queue, waiters = stem .. ':queue', stem .. ':waiters'
  if place == 0 then
    -- Places follow the clock, so one that is taken again after a lapse still sorts rightly.
    local last = call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2]
    place = tonumber(call('ZSCORE', queue, claim)) or math.max((tonumber(last) or 0) + 1, micros())
  end
  call('ZADD', queue, format('%d', place), claim)
  call('PEXPIRE', queue, LAPSE)
  call('HSET', waiters, claim, format('%d ', millis()) .. details)
  call('PEXPIRE', waiters, LAPSE)
  return place
end

local function dequeue(claim)
  call('ZREM', stem .. ':queue', claim)
  call('HDEL', stem .. ':waiters', claim)
end

---@class Waiter
---@field claim string
---@field mode 'w'|'r'
---@field reservation integer
---@field stamp string
---@field via 'c'|'s'|'p'
---@field channel string

---@return Waiter? # nothing if the entry has lapsed
local function read_waiter(claim)
  local entry = call('HGET', stem .. ':waiters', claim) or ''
  local refreshed, mode, lease, stamp, via, channel =
    string.match(entry, '^(%d+) ([wr]) ([1-9]%d*) (%d+) ([csp]) (.*)$')
  -- The age is negative after the clock steps back. That must not shorten the reservation, which
  -- the client counts on its own clock.
  local age = refreshed and millis() - refreshed
  if age and math.abs(age) <= LAPSE then
    return {
      claim = claim, mode = mode, stamp = stamp, via = via, channel = channel,
      reservation = math.min(tonumber(lease), RESERVATION - math.max(age, 0)),
    }
  end
end

-- A waiter whose process died has left its channel. Without the right to ask, assume it lives.
---@param waiter Waiter
local function is_listening(waiter)
  local count = waiter.via == 's' and 'SHARDNUMSUB' or 'NUMSUB'
  return waiter.via == 'p' or redis.pcall('PUBSUB', count, waiter.channel)[2] ~= 0
end

-- The head of the line, after dropping the dead. The `caller` is evidently alive.
---@return Waiter?
local function first_waiter(caller)
  while true do
    local claim = call('ZRANGE', stem .. ':queue', 0, 0)[1]
    if not claim then
      return nil
    end
    local waiter = read_waiter(claim)
    if waiter and (claim == caller or is_listening(waiter)) then
      return waiter
    end
    dequeue(claim)
  end
end

-- Tells a waiter that it holds the lock with `fence`, or with fence 0 that it should ask again.
-- If the message is denied or lost, the waiter's next refresh finds the same.
---@param waiter Waiter?
local function notify(waiter, fence)
  if waiter and waiter.via ~= 'p' then
    local message = format('%s:%d:%d:', waiter.stamp, fence, #waiter.claim) .. waiter.claim .. key
    redis.pcall(waiter.via == 's' and 'SPUBLISH' or 'PUBLISH', waiter.channel, message)
  end
end
