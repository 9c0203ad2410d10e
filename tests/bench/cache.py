"""Extracting again from a cache, beside a script of warcio and selectolax, and finding one page in it."""

from __future__ import annotations

import json
import os
import statistics
import time
from pathlib import Path

from common import SCRAPE, Usage, local_nginx, measure, write_lines
from speed import timed

PAGES: int = int(os.environ.get("CACHED_PAGES", "100000"))
ROUNDS: int = 3
ITEM: str = '<li class="item"><a href="/p/{0}">Item {0}</a> costs little, and ships on the next working day.</li>\n'


def with_python() -> float:
    """The same fields from the same file, written as JSON lines. Returns the seconds that it took."""
    from selectolax.lexbor import LexborHTMLParser
    from warcio.archiveiterator import ArchiveIterator

    began = time.monotonic()
    with open("pages.warc.gz", "rb") as file, open("python.jsonl", "w") as out:
        for record in ArchiveIterator(file):
            if record.rec_type == "response":
                page = LexborHTMLParser(record.content_stream().read())
                fields = {"title": page.css_first("h1").text(), "names": [link.text() for link in page.css("li > a")]}
                print(json.dumps({"url": record.rec_headers["WARC-Target-URI"], "fields": fields}), file=out)
    return time.monotonic() - began


def run() -> None:
    Path("page.html").write_text("<!doctype html><h1>Tea</h1><ul>" + "".join(map(ITEM.format, range(157))))
    flags = ["--cache", "pages.warc.gz", "--overwrite", "-q", "-o", "out.jsonl"]
    fields = [*flags, "--offline", "--select", "title=h1", "--select-all", "names=li > a"]
    with local_nginx("open_file_cache max=4;") as origin:
        write_lines("urls.txt", (f"{origin}/page.html?{n}" for n in range(PAGES)))
        filled = timed(SCRAPE, "urls.txt", "--no-body", "--per-domain", "64", *flags)
    # The peak of a child starts from that of this process, so scrape is measured before the Python parsers are loaded.
    ours: list[Usage] = [timed(SCRAPE, "urls.txt", *fields) for _ in range(ROUNDS)]
    on_all_cores = [measure(SCRAPE, "urls.txt", *fields) for _ in range(ROUNDS)]
    with open("out.jsonl", "rb") as output:
        assert sum(1 for _ in output) == PAGES
    one = timed(SCRAPE, f"{origin}/page.html?{PAGES // 2}", *fields)
    theirs = statistics.median(with_python() for _ in range(ROUNDS))
    print(f"| {PAGES:,} pages of 16 KiB | Time | Peak | Times as fast as the script |\n|---|---|---|---|")
    print(f"| fetching them into the cache | {filled.seconds:.1f} s | {filled.peak_mib:.0f} MiB | |")
    for cores, rounds in [("one core", ours), ("all cores", on_all_cores)]:
        seconds = statistics.median(usage.seconds for usage in rounds)
        peak = max(usage.peak_mib for usage in rounds)
        print(f"| extracting again, on {cores} | {seconds:.1f} s | {peak:.0f} MiB | {theirs / seconds:.1f} |")
    print(f"| the same with a script of warcio and selectolax | {theirs:.1f} s | | |")
    print(f"| finding one page, start-up included | {one.seconds:.2f} s | {one.peak_mib:.0f} MiB | |")
