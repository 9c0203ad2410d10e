"""Pages a second in the browser, beside Playwright, and the memory of a long run."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from common import SCRAPE, local_nginx, measure, start, write_lines

PAGES: int = 120
LONG_RUN: int = int(os.environ.get("RENDERED_PAGES", "2000"))
ITEMS: int = 20
TABS: int = 4
ROUNDS: int = 3
COMMAND: list[str] = [SCRAPE, "urls.txt", "-q", "-o", "out.jsonl", "--overwrite", "--render", "--each", ".item"]
SCRIPT: str = """fetch("/items.json" + location.search).then(reply => reply.json()).then(names => {
    document.getElementById("app").innerHTML = names.map(name => `<p class="item">${name}</p>`).join("");
});"""


@contextmanager
def application(pages: int) -> Iterator[None]:
    """Each page is empty until its script has fetched its items."""
    Path("page.html").write_text('<!doctype html><img src="/logo.png"><div id="app"></div><script src="/app.js"></script>')
    Path("app.js").write_text(SCRIPT)
    Path("logo.png").write_text("")
    Path("items.json").write_text(json.dumps([f"Tea {n}" for n in range(ITEMS)]))
    with local_nginx("types { text/javascript js; application/json json; }") as origin:
        write_lines("urls.txt", (f"{origin}/page.html?{n}" for n in range(pages)))
        yield


async def with_playwright(is_tuned: bool) -> float:
    """Waits for a quiet network, or, tuned to the page, loads no pictures and waits for an item. Returns the seconds."""
    from playwright.async_api import Page, async_playwright

    urls = iter(Path("urls.txt").read_text().split())

    async def read_in(tab: Page) -> int:
        found = 0
        for url in urls:
            await tab.goto(url, wait_until="domcontentloaded" if is_tuned else "networkidle")
            if is_tuned:
                await tab.wait_for_selector(".item")
            found += len(await tab.locator(".item").all_inner_texts())
        return found

    began = time.monotonic()
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] + ["--blink-settings=imagesEnabled=false"] * is_tuned
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        context = await browser.new_context()
        counts = await asyncio.gather(*[read_in(await context.new_page()) for _ in range(TABS)])
    assert sum(counts) == PAGES * ITEMS
    return time.monotonic() - began


def rows() -> int:
    return len(Path("out.jsonl").read_text().splitlines())


def beside_playwright() -> None:
    with application(PAGES):
        times = [
            (measure(*COMMAND).seconds, asyncio.run(with_playwright(False)), asyncio.run(with_playwright(True)))
            for _ in range(ROUNDS)
        ]
    assert rows() == PAGES * ITEMS
    names = ["scrape --render", "Playwright, waiting for a quiet network", "Playwright, tuned to the page"]
    print("| | Pages a second |\n|---|---|")
    for name, seconds in zip(names, zip(*times)):
        print(f"| {name} | {PAGES / statistics.median(seconds):.1f} |")


def processes_with(text: str) -> list[Path]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [process] * (text.encode() in (process / "cmdline").read_bytes())
    return found


def proportional_mib(processes: list[Path]) -> float:
    """Memory that processes share is counted once."""
    kibibytes = 0
    for process in processes:
        with suppress(OSError, IndexError):
            kibibytes += int((process / "smaps_rollup").read_text().split("\nPss:")[1].split()[0])
    return kibibytes / 1024


def memory() -> None:
    profile = f"{tempfile.gettempdir()}/scrape-browser-"
    samples: list[tuple[float, float]] = []
    with application(LONG_RUN):
        run = start(*COMMAND)
        while run.poll() is None:
            samples.append((proportional_mib([Path(f"/proc/{run.pid}")]), proportional_mib(processes_with(profile))))
            time.sleep(1)
    assert rows() == LONG_RUN * ITEMS
    print(f"| Quarter of {LONG_RUN:,} pages | Peak of scrape | Peak of the browser |\n|---|---|---|")
    for quarter in range(4):
        own, browser = map(max, zip(*samples[len(samples) * quarter // 4 : len(samples) * (quarter + 1) // 4]))
        print(f"| {quarter + 1} | {own:.0f} MiB | {browser:.0f} MiB |")
    folders = list(Path(profile).parent.glob(Path(profile).name + "*"))
    print(f"Left behind: {len(processes_with(profile))} processes, {len(folders)} profiles")
