-- Adds a batch, and keeps the push marked as under way until its last batch. Sending a batch twice changes nothing.

local progress = key('push', request.pusher)
local so_far = hash(progress)
local batches, added, rejected = tonumber(so_far.batches) or 0, tonumber(so_far.added) or 0, tonumber(so_far.rejected) or 0
if request.batch > batches + 1 then
  return refuse('the server has lost part of this push, as in a restart without --appendonly yes; push again')
elseif request.batch <= batches then
  return cjson.encode({ added = added, rejected = rejected })
end

if request.description then
  local group_by = request.description.group_by
  if info.group_by and info.group_by ~= group_by then
    return refuse('it was pushed with --group-by ' .. info.group_by .. '; give the same, or another --job')
  end
  set_fields(job, { version = info.version or '1', group_by = group_by, created = info.created or tostring(clock()) })
  local known = redis.call('ZCARD', key('columns'))
  for place, name in ipairs(request.description.columns) do
    redis.call('ZADD', key('columns'), 'NX', known + place, name)
  end
end

local keys, is_new, new_keys = {}, {}, {}
for _, addition in ipairs(request.additions) do
  keys[#keys + 1] = addition.origin.key
end
if #keys > 0 then
  for i, seen in ipairs(redis.call('SMISMEMBER', key('seen'), unpack(keys))) do
    is_new[keys[i]] = seen == 0
  end
end

local tails = {}
for _, addition in ipairs(request.additions) do
  local origin, destination = addition.origin, addition.destination
  local is_wanted = origin.letter and redis.call('XDEL', key('dead'), origin.letter) == 1
  if origin.key and is_new[origin.key] then
    is_wanted, is_new[origin.key] = true, false
    table.insert(new_keys, origin.key)
  end
  if is_wanted and destination == 'dead' then
    redis.call('XADD', key('dead'), '*', 'letter', addition.text)
    rejected = rejected + 1
  elseif is_wanted then
    tails[destination.stream] = redis.call('XADD', key('stream', destination.stream), '*', 'job', addition.text)
    added = added + 1
    if addition.forgets then
      redis.call('HDEL', key('domains', addition.forgets[1]), addition.forgets[2])
    end
  end
end
if next(tails) then
  set_fields(key('tails'), tails)
  raise_revision()
end
if #new_keys > 0 then
  redis.call('SADD', key('seen'), unpack(new_keys))
  redis.call('HINCRBY', job, 'pushed', #new_keys)
end

set_fields(progress, { batches = request.batch, added = added, rejected = rejected })
redis.call('EXPIRE', progress, 24 * 3600)
local now = clock()
if request.is_last then
  redis.call('ZREM', key('pushers'), request.pusher)
  redis.call('ZREMRANGEBYSCORE', key('pushers'), '-inf', now)
else
  redis.call('ZADD', key('pushers'), now + request.lease_ms, request.pusher)
end
return cjson.encode({ added = added, rejected = rejected })
