-- Finding a position in a sorted set. The documented ACL line has neither ZRANK nor ZCOUNT.

-- Lua's own comparison follows the locale, and a sorted set the bytes.
---@param one string
---@param other string
local function sorts_after(one, other)
  if one == other then
    return false
  end
  local i = 1
  while string.byte(one, i) == string.byte(other, i) do
    i = i + 1
  end
  return (string.byte(one, i) or -1) > (string.byte(other, i) or -1)
end

-- Counts the members up to and including one, which need not be there any more.
---@param set string
---@param score number
---@param member string
---@return integer count
---@return integer total
local function count_through(set, score, member)
  local total = call('ZCARD', set)
  local low, high = 0, total
  while low < high do
    local middle = math.floor((low + high) / 2)
    local found = call('ZRANGE', set, digits(middle), digits(middle), 'WITHSCORES')
    local its_score = tonumber(found[2]) or math.huge
    if its_score > score or (its_score == score and sorts_after(found[1], member)) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low, total
end
