-- Runs a guard's data commands if its hold stands, and may then record its job and release. This is
-- the one request that must not run twice, so a client never repeats one that may have run.

-- A write that changes nothing, to learn what the server refuses. It comes before any other,
-- because a full server allows every write after a script's first.
local trial = redis.pcall('SETRANGE', KEYS[1], 0, '')
local refusal = type(trial) == 'table' and not string.find(trial.err, 'WRONGTYPE') and trial.err
local is_full = refusal and (string.find(refusal, 'OOM') or string.find(refusal, 'Out of memory'))

---@param words string[]
---@return any reply
---@return string? failure
local function run(words)
  local reply = redis.pcall(unpack(words))
  if type(reply) == 'table' then
    return reply.ok or reply, reply.err
  elseif type(reply) == 'number' and math.abs(reply) >= 2 ^ 53 then
    -- Lua has rounded it, but a counter can be read again as its digits.
    if words[1] == 'HINCRBY' then
      return run({ 'HGET', words[2], words[3] })
    elseif string.find(words[1], 'CR') then
      return run({ 'GET', words[2] })
    end
  end
  return reply
end

-- Runs commands until one fails.
---@param list string for each command the number of its words, and those; each after its length
---@return table # {{reply, ...}}, or {the number of the command that failed, its error}
local function run_all(list)
  local results, position = {}, 1
  while position <= #list do
    local words = {}
    local count
    count, position = struct.unpack('>I4c0', list, position)
    for i = 1, tonumber(count) do
      words[i], position = struct.unpack('>I4c0', list, position)
    end
    local reply, failure = run(words)
    if failure then
      return { #results + 1, failure }
    end
    results[#results + 1] = reply
  end
  return { results }
end

---@param argument string the token
---@param grant_fence string
---@param terms string "<+ if it needs memory, else ->" and then "stay", "release", or "<for how
---many more milliseconds the job counts as done> <retention>"
---@param list string
---@return 0|table # 0 if the hold is gone, {0, error} if nothing ran, or as `run_all`
local function execute(argument, grant_fence, terms, list)
  local needs_memory, after, retention = string.match(terms, '^([-+])(%w+) ?(.*)$')
  if refusal and (needs_memory == '+' or not is_full) then
    return { 0, refusal }
  elseif grace_left() then
    return recovering()
  end
  local token, has_details = read_token(argument)
  local hold = read_hold()
  if not (hold and hold.mode == 'w' and holds(hold, token, grant_fence)) then
    return 0
  end
  local outcome = run_all(list)
  if after ~= 'stay' then
    local is_done = after ~= 'release' and not outcome[2]
    if is_done then
      write_record(token, grant_fence, after, retention)
    end
    if has_details then
      remove_details(token)
    end
    local give_up = is_done and leave_job or leave
    give_up(hold, token)
  end
  return outcome
end

return each(execute, 4)
