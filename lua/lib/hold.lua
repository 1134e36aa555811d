-- Who holds a lock. A claim names one acquisition: a token that is never used again, then the
-- client's label and a request id, for people to read.
--
-- the lock's key                 state
-- (absent)                       free
-- rl1:w-:<fence>:<claim>         held by one writer, until the key expires
-- rl1:r-:<fence>:                held by the readers in <stem>:readers
-- rl1:w+:…  rl1:r+:…             the same, marked: somebody may be waiting
-- any other string               held by a foreign client, and never written
--
-- <stem>:readers is a sorted set of claims, scored by each one's expiry in milliseconds. It
-- counts only while the key says `r`, and both live as long as the longest share.

---@class Hold
---@field mode? 'w'|'r' absent for a foreign holder
---@field marked? boolean
---@field fence? integer
---@field claim? string

---@return Hold?
local function parse(value)
  if not value then
    return nil
  end
  local mode, mark, fence, claim = string.match(value, '^rl1:([wr])([-+]):(%d+):(.*)$')
  return { mode = mode, marked = mark == '+', fence = tonumber(fence), claim = claim }
end

---@return string
local function unparse(mode, marked, fence, claim)
  return format('rl1:%s%s:%d:', mode, marked and '+' or '-', fence) .. claim
end

---@return integer # the server's clock in microseconds
local function micros()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

---@return integer # the server's clock in milliseconds
local function millis()
  return math.floor(micros() / 1000)
end

-- Whether `claim` holds the lock. If `fence` is given and not 0, it must be that very grant.
---@param hold Hold?
local function holds(hold, claim, fence)
  if not hold or (fence and fence ~= '0' and hold.fence ~= tonumber(fence)) then
    return false
  elseif hold.mode == 'r' then
    return (tonumber(call('ZSCORE', stem .. ':readers', claim)) or 0) >= millis()
  end
  return hold.claim == claim
end

-- Forgets expired shares, and fits the keys' lives to the longest that is left.
---@return boolean # whether a share is left
local function fit_to_readers()
  local readers = stem .. ':readers'
  call('ZREMRANGEBYSCORE', readers, '-inf', format('(%d', millis()))
  local longest = call('ZRANGE', readers, -1, -1, 'WITHSCORES')[2]
  if not longest then
    call('DEL', key)
    return false
  end
  longest = format('%d', longest)
  call('PEXPIREAT', readers, longest)
  call('PEXPIREAT', key, longest)
  return true
end

local function add_share(claim, lease)
  call('ZADD', stem .. ':readers', 'GT', format('%d', millis() + lease), claim)
  fit_to_readers()
end

-- Makes a hold last at least `lease` from now. It always writes, so that a WAIT after it
-- means something, and its first write needs no memory, so that a full server allows the rest.
---@param hold Hold
local function prolong(hold, claim, lease)
  local left = call('PTTL', key)
  call('PEXPIRE', key, left > tonumber(lease) and format('%d', left) or lease)
  if hold.mode == 'r' then
    add_share(claim, lease)
  end
end

-- Called before an answer that wrote nothing: a replica would give it from stale data, but
-- refuses this write, which changes nothing.
local function require_primary(claim)
  local reply = redis.pcall('ZREM', key, claim)
  if type(reply) == 'table' and string.find(reply.err, 'READONLY') then
    error(reply.err, 0)
  end
end
