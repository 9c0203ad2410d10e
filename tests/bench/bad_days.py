"""Sites that throttle, fail and hang. The sites count the requests, so any client can be compared with scrape."""

from __future__ import annotations

import asyncio
import math
import random
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from common import CURL, SCRAPE, sites, start, wait_for, write_lines

LATENCY: float = 0.03
TIME_LIMIT: float = 45
# A request that arrives this soon after a Retry-After was already on its way.
UNDER_WAY: float = 0.1

# Given the site and the seconds since the first request, gives a status and a Retry-After, or None to hang.
Behaviour = Callable[[int, float], tuple[int, int] | None]


@dataclass
class Scenario:
    name: str
    pages: list[int]
    behaviour: Callable[[], Behaviour]
    hanging: int = 0  # how many of the first sites never answer


def bucket(rate: float, burst: float, status: int, announces: bool) -> Behaviour:
    full_at = 0.0

    def behaviour(_: int, now: float) -> tuple[int, int]:
        nonlocal full_at
        if full_at - now > (burst - 1) / rate:
            return status, int(announces)
        full_at = max(full_at, now) + 1 / rate
        return 200, 0

    return behaviour


def window(pages: int, seconds: float) -> Behaviour:
    used: dict[float, int] = {}

    def behaviour(_: int, now: float) -> tuple[int, int]:
        used[now // seconds] = used.get(now // seconds, 0) + 1
        return (200, 0) if used[now // seconds] <= pages else (429, math.ceil(seconds - now % seconds))

    return behaviour


def flaky(share: float) -> Behaviour:
    chance = random.Random(1)
    return lambda _site, _now: (503 if chance.random() < share else 200, 0)


SCENARIOS: list[Scenario] = [
    Scenario("50 a second, 429 with Retry-After", [780], lambda: bucket(50, 30, 429, True)),
    Scenario("50 a second, bare 429", [780], lambda: bucket(50, 30, 429, False)),
    Scenario("50 a second, bare 503", [780], lambda: bucket(50, 30, 503, False)),
    Scenario("150 in each 3 s, 429 with Retry-After", [900], lambda: window(150, 3)),
    Scenario("down for 8 s", [1200], lambda: lambda _, now: (503 if 0.2 < now < 8.2 else 200, 0)),
    Scenario("15% random 503 on 8 sites", [250] * 8, lambda: flaky(0.15)),
    Scenario("the first of 9 sites hangs", [3000] + [200] * 8, lambda: lambda site, _: (200, 0) if site else None, 1),
]


def run_scenario(scenario: Scenario, command: list[str]) -> str:
    behaviour, fetched, waits = scenario.behaviour(), set(), []
    began, last, requests, early = None, 0.0, 0, 0

    async def answer(site: int, path: str) -> tuple[int, str]:
        nonlocal began, last, requests, early
        began = began or time.monotonic()
        now = time.monotonic() - began
        requests += 1
        early += any(since + UNDER_WAY < now < until for since, until in waits)
        status, wait = behaviour(site, now) or await asyncio.Future()
        await asyncio.sleep(LATENCY)
        if wait:
            waits.append((now + LATENCY, now + LATENCY + wait))
        if status == 200:
            fetched.add((site, path))
            last = now + LATENCY
        return status, f"Retry-After: {wait}\r\n" if wait else ""

    wanted = sum(scenario.pages[scenario.hanging :])
    with sites(len(scenario.pages), answer) as origins:
        urls = [f"{origin}/{page}" for origin, pages in zip(origins, scenario.pages) for page in range(pages)]
        write_lines("urls.txt", urls)
        write_lines("curl.txt", (f"url={url}" for url in urls))
        client = start(*command)
        wait_for(lambda: client.poll() is not None or len(fetched) == wanted, TIME_LIMIT)
        client.kill()
        client.wait()
    finished = f"{last:.1f} s" if fetched else "never"
    return f"{len(fetched) / wanted:.0%}, {requests - len(fetched):,}, {early:,}, {finished}"


def run() -> None:
    peers = str(Path(__file__).with_name("peers.py"))
    clients = {
        "scrape": [SCRAPE, "urls.txt", "--overwrite"],
        "curl": [CURL, *"-q -sf -Z --parallel-immediate --parallel-max 64 --retry 6 -m 15 -K curl.txt".split()],
        "Scrapy": [sys.executable, peers, "scrapy"],
        "Crawlee": [sys.executable, peers, "crawlee"],
    }
    assert find_spec("scrapy") and find_spec("crawlee"), "pip install scrapy crawlee"
    print(f"| Scenario | {' | '.join(clients)} |\n|{'---|' * (len(clients) + 1)}")
    for scenario in SCENARIOS:
        cells = (run_scenario(scenario, command) for command in clients.values())
        print(f"| {scenario.name} | {' | '.join(cells)} |", flush=True)
