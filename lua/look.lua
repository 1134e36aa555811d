-- Looks at a primary's record of its grace, and begins a grace if the server may have lost data.
--
-- KEYS  the record
-- ARGV  the grace's length in ms; the start of a grace to replace with a new one, or 0; for how
--       many ms from now to prolong a running grace; `identify` or nothing; an empty list
--
-- The identity in the record is "<run id>:<former replication id>". The first changes with the
-- process, and the second whenever a replica is promoted. Either is empty while it is not known,
-- which begins no grace: clients that may and may not call INFO would take turns at that for ever.

local record = call('MGET', KEYS[1])[1]
local old_began, prolonged, old_run, old_history =
  string.match(record or '', '^rl3:(%d+):(%d+):(%w*):?(%w*)$')
local needs_new = not old_began or (old_began == ARGV[2] and ARGV[2] ~= '0')
local run, history = '', ''
if needs_new or ARGV[4] == 'identify' then
  run, history = identify()
end

local is_other_run = run ~= '' and old_run ~= '' and run ~= old_run
-- A server that has not been promoted, or that has dropped its backlog, reports zeros.
local was_promoted = string.find(history, '[^0]') and old_history ~= '' and history ~= old_history
if needs_new or is_other_run or was_promoted then
  record, old_run, old_history = nil, '', ''
end

local length = ARGV[1] * 1000
local ends, began = keep_grace(KEYS[1], record, length)
prolonged = began == tonumber(old_began) and tonumber(prolonged) or 0
if ARGV[3] ~= '0' and micros() < ends then
  prolonged = math.max(prolonged, micros() + ARGV[3] * 1000)
end

local identity = (run ~= '' and run or old_run) .. ':' .. (history ~= '' and history or old_history)
local updated = 'rl3:' .. digits(began) .. ':' .. digits(prolonged) .. ':' .. identity
if updated ~= record then
  call('DEL', KEYS[1])
  call('SET', KEYS[1], updated)
else
  -- A demoted primary keeps its record and its connections, but refuses this idle write.
  local reply = redis.pcall('SET', KEYS[1], updated, 'NX')
  if type(reply) == 'table' and string.find(reply.err or '', 'READONLY') then
    error(reply.err, 0)
  end
end
return { micros(), began, (keep_grace(KEYS[1], updated, length)) }
