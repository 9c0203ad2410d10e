#!/usr/bin/env python3
"""Runs the benchmarks that are named, or all of them, in a temporary folder. docs/benchmarks.md says what they need."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

sys.dont_write_bytecode = True

import agreement
import bad_days
import cache
import discovery
import extraction
import long_jobs
import outputs
import rendering
import scale
import speed
import suggest

BENCHMARKS: dict[str, Callable[[], None]] = {
    "bad-days": bad_days.run,
    "speed": speed.pages_a_second,
    "extraction": extraction.run,
    "main-content": agreement.main_content,
    "xpath": agreement.xpath,
    "tables": agreement.tables,
    "cpu": speed.cpu_a_url,
    "resume": speed.resume,
    "memory": scale.waiting_urls,
    "hosts": scale.many_hosts,
    "bodies": scale.large_bodies,
    "feed": scale.endless_feed,
    "crawl": discovery.beside_peers,
    "large-crawl": discovery.growth,
    "sitemap": discovery.sitemaps,
    "download": long_jobs.download,
    "changes": long_jobs.changes,
    "cache": cache.run,
    "keyed-changes": long_jobs.keyed_changes,
    "outputs": outputs.run,
    "suggest": suggest.run,
    "render": rendering.beside_playwright,
    "render-memory": rendering.memory,
    "pool": scale.large_pool,
    "fleet": scale.fleet,
}

if not set(sys.argv[1:]) <= BENCHMARKS.keys():
    sys.exit(f"usage: run.py [{' | '.join(BENCHMARKS)}]...")
if len(sys.argv) != 2:
    # A child's peak memory starts at its parent's, so no benchmark may run in a process that another has enlarged.
    for name in sys.argv[1:] or BENCHMARKS:
        subprocess.run([sys.executable, __file__, name], check=True)
else:
    name = sys.argv[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(f"\n{name}", flush=True)
        BENCHMARKS[name]()
