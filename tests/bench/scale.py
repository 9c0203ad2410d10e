"""Memory and disk on long lists, large bodies and large pools, and the speed of a fleet."""

from __future__ import annotations

import asyncio
import os
import resource
import subprocess
import time
from collections.abc import Callable
from itertools import chain
from pathlib import Path

from common import ENVIRONMENT, SCRAPE, free_port, local_nginx, measure, peak_mib, serving, sites, start, wait_for, write_lines


def peak_when(reached: Callable[[], object], *flags: str) -> float:
    run = start(SCRAPE, "urls.txt", "--overwrite", *flags)
    try:
        assert wait_for(reached, 120), "the run did not get that far"
        return peak_mib(run)
    finally:
        run.kill()
        run.wait()


def waiting_urls() -> None:
    """The first site never answers, so all of its URLs are waiting when the second site's one is reached."""
    for count in (2_000_000, 10_000_000):
        reached: list[str] = []

        async def answer(site: int, path: str) -> tuple[int, str]:
            reached.extend([path] * site)
            return (200, "") if site else await asyncio.Future()

        with sites(2, answer) as (silent, last):
            waiting = (f"{silent}/shop/garden/tables/{n:010}?colour=green" for n in range(count))
            write_lines("urls.txt", chain(waiting, [last]))
            began = time.monotonic()
            peak = peak_when(lambda: reached, "--max-wait", "1h")
            print(f"{count:,} waiting URLs: {peak:.0f} MiB, read in {time.monotonic() - began:.1f} s", flush=True)


def many_hosts() -> None:
    """One page on each of 300,000 hosts. nginx stands in as their proxy, so no name is looked up."""
    write_lines("urls.txt", (f"http://www.shop-{n:06}.test/garden/tables?colour=green" for n in range(300_000)))
    for name, status in [("succeed", 200), ("fail", 410)]:
        with local_nginx(f"location / {{ return {status} ok; }}") as proxy:
            usage = measure(SCRAPE, "urls.txt", "--proxy", proxy, "--overwrite", "--max-failed", "100%")
        assert usage.status == 0
        print(f"300,000 hosts that {name}: {usage.peak_mib:.0f} MiB", flush=True)


def large_bodies() -> None:
    """64 bodies of 30 MB, all in flight at once. It needs 4 GB of disk."""
    write_lines("large.html", (f"<p>Line {n:06} of a long page, café" for n in range(860_000)))
    subprocess.run(["gzip", "--keep", "large.html"], check=True)
    for encoding, server in [("plain", ""), ("gzip", "gzip_static on;")]:
        with local_nginx(server) as origin:
            write_lines("urls.txt", (f"{origin}/large.html?{n}" for n in range(64)))
            for flags in (["--no-body"], ["--body-dir", "bodies"], []):
                usage = measure(SCRAPE, "urls.txt", "--per-domain", "64", "--overwrite", *flags)
                assert usage.status == 0
                print(f"{encoding}, {' '.join(flags) or 'into JSONL'}: {usage.peak_mib:.0f} MiB", flush=True)


def endless_feed() -> None:
    """A pipe brings 50,000 URLs at a time, and stays open. The waiting URLs are in a file that has no name."""

    def unnamed_bytes() -> int:
        files = Path(f"/proc/{run.pid}/fd").iterdir()
        return sum(file.stat().st_size for file in files if os.readlink(file).endswith("(deleted)"))

    with local_nginx("location / { return 200 ok; }") as origin:
        command = [SCRAPE, "-q", "--columns", "status"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, env=ENVIRONMENT) as run:
            assert run.stdin
            output, record_bytes = Path("results.jsonl"), len('{"status":200}\n')
            for done in range(50_000, 500_001, 50_000):
                run.stdin.writelines(f"{origin}/shop/garden/tables/{n:010}\n" for n in range(done - 50_000, done))
                run.stdin.flush()
                waiting = unnamed_bytes()
                assert wait_for(lambda: output.stat().st_size == done * record_bytes, 300)
            left, journal = unnamed_bytes(), Path("results.jsonl.journal").stat().st_size
    print(f"after {done:,} URLs: {waiting:,} bytes for the last batch, then {left:,}; the journal has {journal:,}")


def large_pool() -> None:
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    in_flight = most = served = 0

    async def answer(_site: int, _path: str) -> tuple[int, str]:
        nonlocal in_flight, most, served
        in_flight += 1
        most = max(most, in_flight)
        await asyncio.sleep(5)
        in_flight, served = in_flight - 1, served + 1
        return 200, ""

    with sites(1250, answer) as origins:
        write_lines("urls.txt", (f"{origin}/{page}" for origin in origins for page in range(40)))
        peak = peak_when(lambda: served >= 25_000, "-c", "10000")
    print(f"-c 10000: {most:,} in flight at once, {peak:.0f} MiB")


def fleet() -> None:
    async def answer(_site: int, _path: str) -> tuple[int, str]:
        times.append(time.monotonic())
        await asyncio.sleep(0.25)
        return 200, ""

    def commands() -> int:
        stats = subprocess.check_output(["redis-cli", "-p", str(port), "info", "stats"], text=True)
        return int(stats.split("total_commands_processed:")[1].split()[0])

    def server_cpu() -> float:
        lines = subprocess.check_output(["redis-cli", "-p", str(port), "info", "cpu"], text=True).splitlines()
        return sum(float(line.split(":")[1]) for line in lines if line.startswith(("used_cpu_sys:", "used_cpu_user:")))

    port, jobs, alone = free_port(), 12_000, None
    server = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--appendonly", "yes"]
    with serving(server, port), sites(400, answer) as origins:
        write_lines("urls.txt", (f"{origins[n % 400]}/{n}" for n in range(jobs)))
        for workers in (1, 4):
            times: list[float] = []
            queue = ["--queue", f"redis://127.0.0.1:{port}", "--job", f"by-{workers}"]
            commands_before, cpu_before = commands(), server_cpu()
            assert measure(SCRAPE, "queue", "push", "urls.txt", *queue).status == 0
            runs = [start(SCRAPE, "queue", "work", *queue, "-o", f"{workers}-{n}.jsonl") for n in range(workers)]
            assert [run.wait(300) for run in runs] == [0] * workers
            rate = jobs / (times[-1] - times[0] + 0.25)
            alone = alone or rate
            sent, cpu = (commands() - commands_before) / jobs, (server_cpu() - cpu_before) / jobs
            cost = f"{sent:.1f} commands and {cpu * 1e6:.0f} µs of the server a job"
            print(f"{workers} workers: {rate:.0f} pages a second, {rate / alone:.2f} x; {cost}", flush=True)
