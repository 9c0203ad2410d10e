"""Crawls and sitemaps: their memory, how their time grows, and their speed beside Scrapy and wget."""

from __future__ import annotations

import shutil
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from common import SCRAPE, Usage, local_nginx, write_lines
from speed import timed

MANUAL: str = "/usr/share/doc/python3.11"
SPIDER: str = str(Path(__file__).with_name("crawl_with_scrapy.py"))
ROUNDS: int = 3


@contextmanager
def tree_site(levels: int) -> Iterator[str]:
    """Yields the start URL of a site in which each page of about 3 KB has ten children and a menu of twenty links."""
    menu = "".join(f"<li><a href='/docs/p{n // 2}{'0' * (n % 2)}.html'>Section {n}</a>" for n in range(20))
    page = f"<!doctype html><title>Page $id</title><ul>{menu}</ul><h1>Page $id</h1>" + f"<p>{'Some text. ' * 20}" * 8
    children = "".join(f"<a href='p${{id}}{n}.html'>Part {n}</a>" for n in range(10))
    locations = f"""
        location ~ "^/docs/p(?<id>\\d{{{levels}}})\\.html$" {{ return 200 "{page}"; }}
        location ~ "^/docs/p(?<id>\\d*)\\.html$" {{ return 200 "{page}{children}"; }}"""
    with local_nginx(locations) as origin:
        yield f"{origin}/docs/p.html"


def count_lines(name: str) -> int:
    with open(name, "rb") as file:
        return sum(1 for _ in file)


def growth() -> None:
    print("| Crawl | Time a page | CPU a page | Peak |\n|---|---|---|---|")
    for levels in (5, 6):
        with tree_site(levels) as start:
            usage = timed(SCRAPE, start, "--crawl", "--select", "title=h1", "-o", "pages.jsonl", "--overwrite", "-q")
        pages = count_lines("pages.jsonl")
        assert pages == int("1" * (levels + 1)), pages
        each = f"{usage.seconds / pages * 1e6:.0f} µs | {usage.cpu / pages * 1e6:.0f} µs"
        print(f"| {pages:,} pages | {each} | {usage.peak_mib:.0f} MiB |", flush=True)


def sitemaps() -> None:
    """Each sitemap has the protocol's full size: 50,000 URLs in 50 MB."""
    with local_nginx('location /page/ { return 200 "<h1>A page</h1>"; }') as origin:
        for number in range(4):
            urls = (f"<url><loc>{f'{origin}/page/{number}/{n}/':x<975}</loc></url>" for n in range(50_000))
            write_lines(f"{number}.xml", chain(["<urlset>"], urls, ["</urlset>"]))
        listed = (f"<sitemap><loc>{origin}/{number}.xml</loc></sitemap>" for number in range(4))
        write_lines("index.xml", ["<sitemapindex>", *listed, "</sitemapindex>"])
        for label, name, pages in [("a full sitemap", "0.xml", 50_000), ("an index of four", "index.xml", 200_000)]:
            usage = timed(SCRAPE, f"{origin}/{name}", "--sitemap", "--columns", "status", "-o", f"{name}.jsonl", "-q")
            assert count_lines(f"{name}.jsonl") == pages
            print(f"{label}: {usage.peak_mib:.0f} MiB, {usage.cpu:.1f} s of CPU", flush=True)


def race(label: str, start: str) -> None:
    """Each program keeps every page whole. Python's manual has one broken link, which changes the exit statuses."""

    def with_scrape() -> tuple[Usage, int]:
        usage = timed(SCRAPE, start, "--crawl", "-o", "pages.jsonl", "--overwrite", "-q", "--max-retries-404", "0", ok=1)
        return usage, count_lines("pages.jsonl")

    def with_scrapy() -> tuple[Usage, int]:
        return timed(sys.executable, SPIDER, start), count_lines("pages.jsonl")

    def with_wget() -> tuple[Usage, int]:
        shutil.rmtree("copy", ignore_errors=True)
        usage = timed(*"wget --no-config -q -r -np -l inf --follow-tags=a -P copy".split(), start, ok=8)
        return usage, sum(path.is_file() for path in Path("copy").rglob("*"))

    def rates(runs: tuple[tuple[Usage, int], ...]) -> str:
        by_time = statistics.median(pages / usage.seconds for usage, pages in runs)
        by_cpu = statistics.median(pages / usage.cpu for usage, pages in runs)
        return f"{by_time:,.0f} ({by_cpu:,.0f})"

    rounds = [(with_scrape(), with_scrapy(), with_wget()) for _ in range(ROUNDS)]
    counts = [pages for _, pages in rounds[0]]
    assert max(counts) - min(counts) <= 1, f"the programs found different pages: {counts}"
    print(f"| {label}, {counts[0]:,} pages | {' | '.join(map(rates, zip(*rounds)))} |", flush=True)


def beside_peers() -> None:
    print("| Pages a second (and a second of CPU) | scrape | Scrapy | wget |\n|---|---|---|---|")
    with tree_site(4) as start:
        race("small pages", start)
    with local_nginx(f"root {MANUAL};") as origin:
        race("Python's manual", f"{origin}/html/index.html")
