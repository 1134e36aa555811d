-- The grace: for a moment after a server may have lost data it grants nothing, and holders reclaim.
--
-- Each primary has one record, "rl3:<began>:<prolonged to>:<identity>", with times in µs. A client
-- counts its own length from <began>. The first item of a batch's list says how to find out:
--
-- <length>   read the record, which is the last key but one. The length is in milliseconds.
-- @<ends>    grant nothing. On a cluster the record is in another slot, so the client says this
--            until `look.lua` has told it that the grace is over.
-- (empty)    there is no grace

local gate = struct.unpack('>I2c0', ARGV[#ARGV])
local grace_length, grace_record, counter, left_of_grace = tonumber(gate), nil, nil, nil

---@return string # the fence counter, which comes in one command with the record
local function read_counter()
  if not counter then
    local values = grace_length and call('MGET', KEYS[#KEYS], KEYS[#KEYS - 1]) or {}
    -- Only GET tells a missing key from one of another type.
    counter, grace_record = values[1] or call('GET', KEYS[#KEYS]) or '', values[2]
  end
  return counter
end

---@return string # the server's run id, or nothing if INFO is denied
---@return string # the same for its former replication id
local function identify()
  local function info(section, field)
    local _, text = pcall(call, 'INFO', section)
    return type(text) == 'string' and string.match(text, field .. ':(%w+)') or ''
  end
  return info('server', 'run_id'), info('replication', 'master_replid2')
end

-- Begins a grace unless `record` has one, and returns when that ends.
---@param name string the record's key
---@param record string|false|nil
---@param length number in µs
---@return number ends
---@return number began
local function keep_grace(name, record, length)
  local began, prolonged = string.match(record or '', '^rl3:(%d+):(%d+):')
  began = tonumber(began)
  -- After the clock has stepped back, nobody can tell how much of the grace is left.
  if not began or began > micros() then
    began, prolonged = micros(), 0
    -- Without the identity, a replica or a snapshot of this record would pass for this server.
    local run, history = identify()
    call('DEL', name) -- a full server lets a script write once its first write has needed no memory
    call('SET', name, 'rl3:' .. digits(began) .. ':0:' .. run .. ':' .. history)
  end
  return math.min(math.max(began + length, tonumber(prolonged)), began + 2 * length), began
end

---@return number? # microseconds, or nothing if the server may grant
local function grace_left()
  if not left_of_grace then
    left_of_grace = 0
    if grace_length then
      read_counter()
      left_of_grace = keep_grace(KEYS[#KEYS - 1], grace_record, grace_length * 1000) - micros()
    elseif gate ~= '' then
      left_of_grace = math.max(string.sub(gate, 2) - micros(), 1)
    end
  end
  return left_of_grace > 0 and left_of_grace or nil
end
