-- Giving up the lock of a job that is done.

-- Leaves, and tells the whole queue to ask again. So the standbys find the record together, and
-- need not take the lock one by one.
---@param hold Hold?
---@param token string
local function leave_job(hold, token)
  local is_awaited = hold and hold.marked
  leave(hold, token)
  for _, standby in ipairs(is_awaited and call('ZRANGE', queue, 0, -1) or {}) do
    notify(read_waiter(standby), 0)
  end
end
