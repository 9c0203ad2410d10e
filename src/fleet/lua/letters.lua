-- The next dead letters, oldest first.

local letters = {}
for i, entry in ipairs(redis.call('XRANGE', key('dead'), '(' .. request.after, request.last, 'COUNT', request.count)) do
  letters[i] = { entry[1], entry[2][2] }
end
return letters[1] and cjson.encode(letters) or 'null'
