-- The next entries of some streams. A stream's first page also has the domain snapshots of its earlier owners.

local pages = {}
for stream, cursor in pairs(request.cursors) do
  local page, entries = {}, {}
  for i, entry in ipairs(redis.call('XRANGE', key('stream', stream), '(' .. cursor, '+', 'COUNT', request.count)) do
    entries[i] = { entry[1], entry[2][2] }
  end
  page.entries = entries[1] and entries
  if cursor == '0-0' then
    local now, snapshots = clock(), {}
    for domain, stored in pairs(hash(key('domains', stream))) do
      local at, snapshot = string.match(stored, '^(%d+) (.*)$')
      snapshots[domain] = at and { math.max(now - at, 0), snapshot }
    end
    page.previous = { snapshots = snapshots, had_owner = redis.call('HEXISTS', key('reowned'), stream) == 1 }
  end
  pages[stream] = page
end
return cjson.encode(pages)
