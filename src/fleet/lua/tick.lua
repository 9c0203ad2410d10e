-- A worker's heartbeat. A stream is leased to its owner for as long as the owner's heartbeat lasts, so one write
-- renews all of a worker's leases. It also takes streams back, and hands out free ones up to the worker's quota.

if not info.version then
  return refuse('the server no longer has it, as after a restart without --appendonly yes; push it again')
end
local now, me = clock(), request.worker
drop_silent_workers(now)
local lease_expired = redis.call('ZADD', key('workers'), now + request.lease_ms, me) == 1
if lease_expired then
  raise_revision()
end
local revision = tonumber(info.revision) or 0
if revision == request.revision and not lease_expired then
  return cjson.encode({ lease_expired = false, counts = counts(now) })
end

local owners, tails, changed = hash(key('owners')), hash(key('tails')), {}
for _, stream in ipairs(request.give_back) do
  stream = tostring(stream)
  if owners[stream] == me then
    owners[stream], changed[stream] = '', ''
  end
end

-- Only streams with work count. An emptied one stays with its owner, which has learned the limits of its domains.
local workers, load, free, busy = redis.call('ZRANGE', key('workers'), 0, -1), {}, {}, 0
for _, worker in ipairs(workers) do
  load[worker] = 0
end
for stream in pairs(tails) do
  local owner = owners[stream] or ''
  busy = busy + 1
  if load[owner] then
    load[owner] = load[owner] + 1
  else
    table.insert(free, stream)
  end
end

-- The remainder goes to the workers that hold the most already, so that as few streams as possible move.
local ahead = 0
for _, worker in ipairs(workers) do
  if load[worker] > load[me] or load[worker] == load[me] and worker < me then
    ahead = ahead + 1
  end
end
local quota = math.floor(busy / #workers) + (ahead < busy % #workers and 1 or 0)

-- A worker whose lease expired must first learn which streams it lost, so it claims none in this call.
if request.claims and not lease_expired then
  local reowned = {}
  for i = 1, math.min(#free, quota - load[me]) do
    reowned[free[i]] = owners[free[i]] and 1
    owners[free[i]], changed[free[i]] = me, me
  end
  set_fields(key('reowned'), reowned)
end
set_fields(key('owners'), changed)
if request.leaves then
  redis.call('ZREM', key('workers'), me)
end
if request.leaves or next(changed) then
  raise_revision()
end

local mine = {}
for stream, owner in pairs(owners) do
  if owner == me then
    mine[stream] = tails[stream] or cjson.null
  end
end
local shares = { revision = revision, tails = mine, quota = quota, busy = busy }
return cjson.encode({ lease_expired = lease_expired, shares = shares, counts = counts(now) })
