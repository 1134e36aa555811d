-- The queue of waiting clients.
--
-- key              type        content
-- <stem>:queue     sorted set  token, scored by its place in the queue
-- <stem>:waiters   hash        token → "<refreshed> <mode> <lease> <request> <via> <channel>"
--
-- <refreshed>  the server's clock, in milliseconds, when the waiter last asked
-- <request>    the number of that request. A hand-over echoes it, and the client counts its lease
--              from when it sent that request, which is sure to be before the grant.
-- <via>        how the waiter hears: `c` a channel, `s` a shard channel, `p` by polling
--
-- A semaphore has <stem>:permit-queue and <stem>:permit-waiters instead, so that a lock of the
-- same name is never handed to one who waits for permits.

local REFRESH = 1000 -- waiters ask again at least this often
local LAPSE = 2500 -- an entry that is not refreshed for this long is dead
local RESERVATION = 3000 -- a hand-over lasts at most this long from the last refresh
local LONGEST_TURN = 50

local queue, waiters -- the keys of the queue in use
local share_mode -- the mode in which its waiters can hold together

---@param for_permits any
local function use_queue(for_permits)
  local start = stem .. (for_permits and ':permit-' or ':')
  queue, waiters, share_mode = start .. 'queue', start .. 'waiters', for_permits and 's' or 'r'
end

-- Puts a waiter in the queue, or refreshes it. Place 0 asks for the end of the queue.
---@param token string
---@param place integer
---@param entry string
---@return integer place
local function enqueue(token, place, entry)
  if place == 0 then
    -- Places follow the clock, so one that is taken again after a lapse still sorts rightly.
    local last = call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2]
    place = last and tonumber(call('ZSCORE', queue, token))
      or math.max((tonumber(last) or 0) + 1, micros())
  end
  -- If a key expires just after its write, the second write makes one that cannot.
  repeat
    call('ZADD', queue, digits(place), token)
  until call('PEXPIRE', queue, LAPSE) == 1
  repeat
    call('HSET', waiters, token, digits(millis()) .. ' ' .. entry)
  until call('PEXPIRE', waiters, LAPSE) == 1
  return place
end

---@param token string
local function dequeue(token)
  call('ZREM', queue, token)
  call('HDEL', waiters, token)
end

---@class Waiter
---@field token string
---@field mode 'w'|'r'|'s'
---@field reservation integer
---@field request string
---@field via 'c'|'s'|'p'
---@field channel string

---@param token string
---@return Waiter? # nothing if the entry has lapsed
local function read_waiter(token)
  local entry = call('HGET', waiters, token) or ''
  local refreshed, mode, lease, request, via, channel =
    string.match(entry, '^(%d+) ([wrs]) ([1-9]%d*) (%d+) ([csp]) (.*)$')
  -- The age is negative after the clock steps back. That must not shorten the reservation, which
  -- the client counts on its own clock.
  local age = refreshed and millis() - refreshed
  if age and math.abs(age) <= LAPSE then
    return {
      token = token, mode = mode, request = request, via = via, channel = channel,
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

-- The head of the queue, after dropping the dead. The client that sent this request is alive,
-- even if it has yet to subscribe.
---@param own_channel string? that client's
---@return Waiter?
local function first_waiter(own_channel)
  while true do
    local token = call('ZRANGE', queue, 0, 0)[1]
    if not token then
      return nil
    end
    local waiter = read_waiter(token)
    if waiter and (waiter.channel == own_channel or is_listening(waiter)) then
      return waiter
    end
    dequeue(token)
  end
end

-- How keenly the lock is wanted, from which a new holder knows how long a turn it may take. The
-- turns of the whole queue may use a quarter of the shortest wait in it, which leaves the rest for
-- hand-overs and late holders. A queue too long to read at each hand-over gets the shortest turns.
---@return string # `n` if nobody waits; `p` for the longest turn; `d` to `a` for 32, 16, 8 or 4 ms;
---                 `h` for the shortest
local function demand()
  local length = call('ZCARD', queue)
  if length == 0 or length > 128 then
    return length == 0 and 'n' or 'h'
  end
  local turn = LONGEST_TURN
  for _, token in ipairs(call('ZRANGE', queue, 0, -1)) do
    local kind, wait = string.match(token, '^%x+%-%d+(%l)[^\t~]*~?(%d*)')
    if wait and wait ~= '' then
      turn = math.min(turn, wait / (4 * length))
    elseif kind ~= 'p' then
      return 'h'
    end
  end
  return turn == LONGEST_TURN and 'p'
    or turn >= 32 and 'd' or turn >= 16 and 'c' or turn >= 8 and 'b' or turn >= 4 and 'a' or 'h'
end

-- Tells a waiter that it holds the lock with `grant_fence`, or with 0 that it should ask again.
-- If the message is denied or lost, the waiter's next refresh finds the same.
---@param waiter Waiter?
---@param grant_fence integer
---@param wanted string? the demand, which comes with every grant
local function notify(waiter, grant_fence, wanted)
  if waiter and waiter.via ~= 'p' then
    local token = waiter.token
    local head = (wanted or '') .. waiter.request .. ':' .. digits(grant_fence) .. ':'
    local publish = waiter.via == 's' and 'SPUBLISH' or 'PUBLISH'
    redis.pcall(publish, waiter.channel, head .. #token .. ':' .. token .. key)
  end
end
