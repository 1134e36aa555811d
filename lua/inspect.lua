-- Describes a lock, and changes nothing. One call reads a bounded number of entries, so a crowded
-- lock takes several steps. Each goes on after the last entry of the one before, by its value and
-- not by its index, so it misses none that stays. A share that is renewed may come again.

local SHARES, DETAILS, QUEUE, PERMIT_QUEUE = 1, 2, 3, 4
local SETS = { ':readers', ':details', ':queue', ':permit-queue' }

local FEW = 16 -- what a glance reads, and any request of a batch that has spent its budget
local budget = 1000

---@param set integer
---@param member string
---@param score number
---@return table|string|nil # {token, milliseconds left}, a detail, or {token, mode, place}
local function show_entry(set, member, score)
  if set == SHARES then
    return score >= millis() and { member, score - millis() } or nil
  elseif set == DETAILS then
    return member
  end
  use_queue(set == PERMIT_QUEUE)
  local waiter = read_waiter(member)
  return waiter and is_listening(waiter) and { member, waiter.mode, score } or nil
end

---@param hold Hold?
---@param from table {set, score, member}, after which to start
---@param last_set integer
---@param most integer
---@return table # {shares, details, waiters, the last entry if there may be more, all the shares}
local function read_sets(hold, from, last_set, most)
  local found = { {}, {}, {}, {}, 0 }
  for set = from[1], last_set do
    if set >= QUEUE or (set == DETAILS and hold) or is_shared(hold) then
      local name, list, start = stem .. SETS[set], found[math.min(set, QUEUE)], 0
      if set == from[1] then
        local total
        start, total = count_through(name, from[2], from[3])
        found[5] = set == SHARES and total - start or 0
      end
      local entries = call('ZRANGE', name, digits(start), digits(start + most - 1), 'WITHSCORES')
      for i = 1, #entries, 2 do
        list[#list + 1] = show_entry(set, entries[i], tonumber(entries[i + 1]))
      end
      most, budget = most - #entries / 2, budget - #entries / 2
      if most == 0 then
        found[4] = { set, tonumber(entries[#entries]), entries[#entries - 1] }
        break
      end
    end
  end
  return found
end

---@param token string
---@return table # {its place, the length of its queue}, or {} if it does not wait
local function find_in_queue(token)
  use_queue(permit_of(token))
  local score = tonumber(call('ZSCORE', queue, token))
  if not score then
    return {}
  end
  local place, length = count_through(queue, score, token)
  -- In a long queue, the dead count until they come to its head.
  local entries = length <= FEW and call('ZRANGE', queue, 0, -1) or {}
  for i = #entries, 1, -1 do
    local waiter = read_waiter(entries[i])
    if entries[i] ~= token and not (waiter and is_listening(waiter)) then
      place, length = i < place and place - 1 or place, length - 1
    end
  end
  return { place, length }
end

---@param start string empty; "<set> <score>" to go on after `member`; or "glance", for a few
---                    holders and the place of the waiter `member`
---@param member string
---@return table # {{version, mode or '', fence or 0, the clock in µs, a foreign holder's value, the
---                 key's token, its milliseconds left, the record of a job}, entries, place}
local function inspect(start, member)
  require_primary(stem)
  local value = call('GET', key)
  local hold = parse(value)
  local mode = hold and hold.mode
  local head = {
    version(value), mode or '', mode and hold.fence or 0, micros(),
    hold and not mode and string.sub(value, 1, 256) or '',
    hold and hold.token or '', hold and time_left() or 0, show_record(read_record()),
  }
  local set, score = string.match(start, '^(%d) (%d+)$')
  local from = set and { tonumber(set), tonumber(score), member } or { SHARES, millis(), '' }
  if start == 'glance' then
    return { head, read_sets(hold, from, DETAILS, FEW), find_in_queue(member) }
  end
  return { head, read_sets(hold, from, PERMIT_QUEUE, math.max(budget, FEW)), {} }
end

return each(inspect, 2)
