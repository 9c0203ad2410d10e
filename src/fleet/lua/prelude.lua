-- The start of every script. KEYS[1] is the job's hash, and the job's other keys are named after it.
-- A script's request and answer are JSON. cjson writes an empty list as {}, so one is left out instead.
--
-- scrape:{JOB}    hash        the format `version`, `group_by`, the time `created`, the counts `pushed` and `succeeded`,
--                             and a `revision` that rises when the workers' shares may have changed
--   :stream:N     stream      waiting jobs, as JSON
--   :tails        hash        the newest id of each stream that has work
--   :dead         stream      dead letters
--   :seen         set         a 128-bit hash of every job that was ever pushed or discovered
--   :pages        hash        how many pages each start URL has used of --max-pages
--   :columns      sorted set  the lists' `meta` keys
--   :workers      sorted set  the live workers, and when each expires
--   :pushers      sorted set  the same for pushes
--   :owners       hash        each stream's worker
--   :reowned      hash        the streams that have changed hands
--   :domains:N    hash        each domain's wait, limits and circuit, with the time when they were stored
--   :push:ID      hash        a push's progress, kept for a day

-- A job is stored as version 1 until a page discovers other jobs, which a release that knows only version 1 would misread.
local VERSION = '2'
local job = KEYS[1]
local request = cjson.decode(ARGV[1])

local function key(...)
  return table.concat({ job, ... }, ':')
end

local function refuse(why)
  return redis.error_reply('REFUSED ' .. why)
end

-- Milliseconds on the server's clock, the only one that leases and waits are measured by.
local function clock()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function hash(name)
  local flat, fields = redis.call('HGETALL', name), {}
  for i = 1, #flat, 2 do
    fields[flat[i]] = flat[i + 1]
  end
  return fields
end

local function set_fields(name, fields)
  local flat = {}
  for field, value in pairs(fields) do
    table.insert(flat, field)
    table.insert(flat, value)
  end
  if #flat > 0 then
    redis.call('HSET', name, unpack(flat))
  end
end

local info = hash(job)
if info.version and info.version ~= '1' and info.version ~= VERSION then
  return refuse('it is stored in format ' .. info.version .. ', and this release reads up to format ' .. VERSION
    .. '; use the release that pushed it, or another --job')
end

-- Called on any change to the workers, the owners or the tails. Without one, a heartbeat need not look at them.
local function raise_revision()
  info.revision = redis.call('HINCRBY', job, 'revision', 1)
end

-- A server at its maxmemory lets a script write only if it begins by deleting, so workers' scripts begin with this.
local function drop_silent_workers(now)
  if redis.call('ZREMRANGEBYSCORE', key('workers'), '-inf', now) > 0 then
    raise_revision()
  end
end

local function counts(now)
  return {
    pushed = tonumber(info.pushed) or 0,
    succeeded = tonumber(info.succeeded) or 0,
    failed = redis.call('XLEN', key('dead')),
    pushes = redis.call('ZCOUNT', key('pushers'), now, '+inf'),
  }
end

