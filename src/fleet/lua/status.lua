-- The job's description, counts and workers, or null before its first push.

if not info.version then
  return 'null'
end
local now, owners, workers = clock(), hash(key('owners')), {}
for _, worker in ipairs(redis.call('ZRANGEBYSCORE', key('workers'), now, '+inf')) do
  workers[worker] = 0
end
for _, stream in ipairs(redis.call('HKEYS', key('tails'))) do
  local owner = owners[stream] or ''
  workers[owner] = workers[owner] and workers[owner] + 1
end
local columns = redis.call('ZRANGE', key('columns'), 0, -1)
local last_letter = redis.call('XREVRANGE', key('dead'), '+', '-', 'COUNT', 1)[1]
return cjson.encode({
  description = { group_by = info.group_by, created = info.created, columns = columns[1] and columns },
  counts = counts(now),
  workers = workers,
  last_letter = last_letter and last_letter[1],
})
