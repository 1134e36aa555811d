---@meta
-- What Redis gives to a script, for the type checker.

---@type string[]
KEYS = {}

---@type string[]
ARGV = {}

redis = {}

---@param command string
---@param ... string|number
---@return any
function redis.call(command, ...) end

---@param command string
---@param ... string|number
---@return any # the reply, or a table with the error's text in `err`
function redis.pcall(command, ...) end

---@param text string
---@return string
function redis.sha1hex(text) end

---@param ... string a command and its arguments
---@return boolean
function redis.acl_check_cmd(...) end

---@param text string
---@return table
function redis.error_reply(text) end

struct = {}

---@param layout string
---@param data string
---@param position? integer
---@return any ...
function struct.unpack(layout, data, position) end
