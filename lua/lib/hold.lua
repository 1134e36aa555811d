-- Who holds a lock.
--
-- the lock's key                 state
-- (absent)                       free
-- rl1:w-:<fence>:<token>         held by one writer, until the key expires
-- rl1:r-:<fence>:[<token>]       held by the readers in <stem>:readers; <token> came first
-- rl1:r-:<fence>:<old>><token>   the same, after <token> was downgraded from the fence <old>
-- rl2:s-:<fence>:<weight>        a semaphore, whose permits in <stem>:readers weigh so much in all
-- the same with + in place of -  marked: somebody may want it
-- any other string               held by a foreign client, and never written
--
-- A read hold and a permit are both shares. <stem>:readers is a sorted set of their tokens, scored
-- by each one's expiry in milliseconds. It counts only while the key says `r` or `s`, and both
-- live as long as the longest share.
--
-- A token names one acquisition, and is never used again:
--
--   <client id>-<serial>[p|h][l][*<weight>/<limit>][~<wait>] \t <label> [\t <request id>]
--
-- `p` is a patient waiter and `h` a hurried one, `l` a hold that may linger, and `*` a permit.
-- <wait> is the shortest time limit among the tasks that it waits for, in milliseconds.
-- A token of format 1 has none of those. The label and the id are for people to read.

---@class Hold
---@field mode? 'w'|'r'|'s' absent for a foreign holder
---@field marked? boolean
---@field fence? integer
---@field token? string the writer's, or the first reader's
---@field weight? integer that of all a semaphore's permits

---@param value string|false
---@return Hold?
local function parse(value)
  if not value then
    return nil
  end
  local mode, mark, hold_fence, rest = string.match(value, '^rl1:([wr])([-+]):(%d+):(.*)$')
  if mode then
    return { mode = mode, marked = mark == '+', fence = tonumber(hold_fence), token = rest }
  end
  mode, mark, hold_fence, rest = string.match(value, '^rl2:(s)([-+]):(%d+):(%d+)$')
  local weight = tonumber(rest)
  return { mode = mode, marked = mark == '+', fence = tonumber(hold_fence), weight = weight }
end

-- For a holder, to whom a key of another type only means that its hold is gone.
---@return Hold?
local function read_hold()
  local value = redis.pcall('GET', key)
  if type(value) == 'table' and not string.find(value.err, 'WRONGTYPE') then
    error(value.err, 0)
  end
  return type(value) == 'string' and parse(value) or nil
end

---@param hold Hold
---@return string
local function unparse(hold)
  local head = hold.weight and 'rl2:' or 'rl1:'
  local rest = hold.weight and digits(hold.weight) or hold.token
  return head .. hold.mode .. (hold.marked and '+:' or '-:') .. digits(hold.fence) .. ':' .. rest
end

---@param token string
---@return integer? weight
---@return integer? limit
local function permit_of(token)
  local weight, limit = string.match(token, '^%x+%-%d+%l*%*(%d+)/(%d+)')
  return tonumber(weight), tonumber(limit)
end

---@return integer # the server's clock in milliseconds
local function millis()
  return math.floor(micros() / 1000)
end

---@param hold Hold?
local function is_shared(hold)
  return hold and (hold.mode == 'r' or hold.mode == 's')
end

-- Whether `token` holds the lock. If `grant_fence` is given and not 0, it must be that very grant.
---@param hold Hold?
---@param token string
---@param grant_fence string?
local function holds(hold, token, grant_fence)
  if not hold or (grant_fence and grant_fence ~= '0' and hold.fence ~= tonumber(grant_fence)) then
    return false
  elseif is_shared(hold) then
    return (tonumber(call('ZSCORE', stem .. ':readers', token)) or 0) >= millis()
  end
  return hold.token == token
end

-- Redis expires no key while a script runs, but Kvrocks does. So no write may assume that a key
-- which the script has read is still there: it could make a key that never expires, or prolong
-- nothing and answer that it had.

-- Writes a change of `hold`, unless its key has just expired.
---@param hold Hold
local function rewrite(hold)
  call('SET', key, unparse(hold), 'XX', 'KEEPTTL')
end

-- Writes `hold` anew, with `token` as its only holder.
---@param hold Hold
---@param token string
---@param lease string|integer milliseconds
local function create(hold, token, lease)
  hold.token, hold.weight = token, hold.mode == 's' and permit_of(token) or nil
  call('SET', key, unparse(hold), 'PX', lease)
  if hold.mode ~= 'w' then
    local shares = stem .. ':readers'
    -- Shares that outlived an earlier key must not come back to life.
    call('DEL', shares)
    call('ZADD', shares, digits(millis() + lease), token)
    call('PEXPIRE', shares, lease)
  end
end

---@param hold Hold a semaphore's
---@param change integer
local function add_weight(hold, change)
  hold.weight = math.max(hold.weight + change, 0)
  rewrite(hold)
end

-- Removes the shares whose leases have ended. It writes only if there are any, because a full
-- server allows every write after a script's first.
---@param hold Hold
local function remove_expired(hold)
  local shares, before_now = stem .. ':readers', '(' .. digits(millis())
  local expired = call('ZRANGE', shares, '-inf', before_now, 'BYSCORE')
  if expired[1] then
    call('ZREMRANGEBYSCORE', shares, '-inf', before_now)
    if hold.weight then
      local freed = 0
      for _, token in ipairs(expired) do
        freed = freed + (permit_of(token) or 0)
      end
      add_weight(hold, -freed)
    end
  end
end

-- Makes the keys live as long as the longest share.
---@param hold Hold
---@return string? # the milliseconds left, or nothing if no share is
local function fit_to_shares(hold)
  local shares = stem .. ':readers'
  local longest = tonumber(call('ZRANGE', shares, -1, -1, 'WITHSCORES')[2])
  if longest and longest >= millis() then
    remove_expired(hold)
    -- An expiry that has just come would delete the key on the spot, so at least 2 ms are left.
    local left = digits(math.max(longest - millis(), 2))
    if call('PEXPIRE', shares, left) == 1 and call('PEXPIRE', key, left) == 1 then
      return left
    end
  end
  return nil
end

-- Adds a share, or makes one last at least `lease` from now.
---@param hold Hold
---@param token string
---@param lease string|integer milliseconds
local function put_share(hold, token, lease)
  local shares = stem .. ':readers'
  local is_new = call('ZADD', shares, 'GT', digits(millis() + lease), token) == 1
  if is_new and hold.weight then
    -- The set may just have expired, with all the permits that the weight counts.
    hold.weight = call('ZCARD', shares) > 1 and hold.weight or 0
    add_weight(hold, permit_of(token) or 0)
  end
  if not fit_to_shares(hold) then
    create(hold, token, lease)
  end
end

-- Makes a key live at least `lease` from now. It always writes, and needs no memory for that.
---@param name string
---@param lease string|integer milliseconds
---@return boolean # whether the key is there
local function keep_for(name, lease)
  return call('PEXPIRE', name, digits(math.max(call('PTTL', name), tonumber(lease)))) == 1
end

-- Makes a hold last at least `lease` from now. It always writes, so that a WAIT after it
-- means something, and its first write needs no memory, so that a full server allows the rest.
---@param hold Hold
---@param token string
---@param lease string milliseconds
local function prolong(hold, token, lease)
  if not keep_for(key, lease) then
    create(hold, token, lease)
  elseif is_shared(hold) then
    put_share(hold, token, lease)
  end
end

---@return integer # milliseconds until the key expires, or -1 if it never does
local function time_left()
  local left = call('PTTL', key)
  return left == -2 and 0 or left
end

---@param hold Hold
---@return integer # milliseconds until the first of the holders' leases ends, or -1
local function next_expiry(hold)
  if is_shared(hold) then
    local first = call('ZRANGE', stem .. ':readers', digits(millis()), '+inf',
      'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
    if first then
      return first - millis()
    end
  end
  return time_left()
end

-- Called before an answer that wrote nothing: a replica would give it from stale data, but
-- refuses this write, which changes nothing.
---@param token string
local function require_primary(token)
  local reply = redis.pcall('ZREM', key, token)
  if type(reply) == 'table' and string.find(reply.err, 'READONLY') then
    error(reply.err, 0)
  end
end
