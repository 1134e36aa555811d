-- The record that a job was done: <stem>:done is "rl2:<fence>:<written>:<until>:<token>", with
-- both times in milliseconds of the server's clock.
--
-- The key can outlive <until>, because callers that were waiting when it was written must still
-- find it, even after a pause.

---@class Record
---@field fence integer that of the grant under which the job was done
---@field written integer
---@field ends integer
---@field token string

---@return Record?
local function read_record()
  local value = call('GET', stem .. ':done') or ''
  local grant_fence, written, ends, token = string.match(value, '^rl2:(%d+):(%d+):(%d+):(.*)$')
  return token and {
    fence = tonumber(grant_fence), token = token,
    written = tonumber(written), ends = tonumber(ends),
  }
end

---@param record Record?
---@return table # {fence, milliseconds since it was written, milliseconds left, token}, or {}
local function show_record(record)
  if not record then
    return {}
  end
  local age, left = millis() - record.written, record.ends - millis()
  return { record.fence, math.max(age, 0), math.max(left, 0), record.token }
end

---@param token string
---@param grant_fence string
---@param remember string for how many more milliseconds the job counts as done
---@param retention string
local function write_record(token, grant_fence, remember, retention)
  local times = digits(millis()) .. ':' .. digits(millis() + remember)
  local life = math.max(tonumber(remember), tonumber(retention))
  local value = 'rl2:' .. grant_fence .. ':' .. times .. ':' .. token
  call('SET', stem .. ':done', value, 'PX', digits(life))
end
