-- Removes finished jobs from their streams, adds the jobs that they discovered, and stores the domains' waits and
-- limits, all in one atomic step. Sending it twice changes nothing. It answers with the number of discovered jobs
-- that were beyond --max-pages.

local now, streams = clock(), {}
drop_silent_workers(now)
for stream in pairs(request.streams) do
  table.insert(streams, stream)
end
local owners, succeeded = redis.call('HMGET', key('owners'), unpack(streams)), 0

for i, stream in ipairs(streams) do
  local update, name = request.streams[stream], key('stream', stream)
  local removed = #update.succeeded > 0 and redis.call('XDEL', name, unpack(update.succeeded)) or 0
  succeeded = succeeded + removed
  -- A success counts whoever fetched it. A worker that has lost the stream may have failed through its own fault.
  if owners[i] == request.worker then
    for id, letter in pairs(update.failed) do
      if redis.call('XDEL', name, id) == 1 then
        redis.call('XADD', key('dead'), '*', 'letter', letter)
        removed = removed + 1
      end
    end
    for domain, snapshot in pairs(update.snapshots) do
      if snapshot == cjson.null then
        redis.call('HDEL', key('domains', stream), domain)
      else
        redis.call('HSET', key('domains', stream), domain, string.format('%.0f %s', now, snapshot))
      end
    end
  end
  if removed > 0 and redis.call('XLEN', name) == 0 then
    redis.call('HDEL', key('tails'), stream)
    raise_revision()
  end
end
if succeeded > 0 then
  redis.call('HINCRBY', job, 'succeeded', succeeded)
end

for _, alias in ipairs(request.aliases) do
  redis.call('SADD', key('seen'), alias)
end
local tails, added, beyond_limit = {}, 0, 0
for _, found in ipairs(request.discovered) do
  local is_wanted = redis.call('SADD', key('seen'), found.key) == 1
  if is_wanted and found.start then
    is_wanted = redis.call('HINCRBY', key('pages'), found.start, 1) <= found.max_pages
    beyond_limit = beyond_limit + (is_wanted and 0 or 1)
  end
  if is_wanted then
    tails[found.stream] = redis.call('XADD', key('stream', found.stream), '*', 'job', found.text)
    added = added + 1
  end
end
if added > 0 then
  set_fields(key('tails'), tails)
  redis.call('HINCRBY', job, 'pushed', added)
  redis.call('HSET', job, 'version', VERSION)
  raise_revision()
end
return cjson.encode(beyond_limit)
