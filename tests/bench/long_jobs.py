"""Large downloads beside curl, and the cost of `--changes` on a million pages and on a million items."""

from __future__ import annotations

import os
import shutil
import statistics
from pathlib import Path

from common import CURL, SCRAPE, local_nginx, write_lines
from speed import timed

FILE_BYTES: int = 5 * 10**9
PAGES: int = 1_000_000
ROUNDS: int = 3


def download() -> None:
    """scrape syncs a file before it records it, so curl is timed both without and with a sync."""
    with open("large.bin", "wb") as file:
        file.truncate(FILE_BYTES)
    rounds: list[tuple[float, float, float, float]] = []
    with local_nginx("default_type application/octet-stream;") as origin:
        for _ in range(ROUNDS):
            ours = timed(SCRAPE, f"{origin}/large.bin", "--download", "files", "-q")
            assert os.path.getsize("files/large.bin") == FILE_BYTES
            shutil.rmtree("files")
            curl = timed(CURL, "-q", "-sf", "-o", "copy.bin", f"{origin}/large.bin").seconds
            rounds.append((ours.seconds, curl, curl + timed("sync", "copy.bin").seconds, ours.peak_mib))
            os.remove("copy.bin")
    seconds, curl, curl_and_sync, peak = (statistics.median(column) for column in zip(*rounds))
    print("| 5 GB | Time | scrape's speed beside it | Peak |\n|---|---|---|---|")
    print(f"| scrape | {seconds:.1f} s | | {peak:.0f} MiB |")
    for name, theirs in [("curl", curl), ("curl, then `sync`", curl_and_sync)]:
        print(f"| {name} | {theirs:.1f} s | {theirs / seconds:.2f} | |")


def changes() -> None:
    Path("page.html").write_text("<h1>Tea</h1>")
    print("| 1,000,000 pages | Time | Peak | The file |\n|---|---|---|---|")
    with local_nginx("open_file_cache max=4;") as origin:
        write_lines("urls.txt", (f"{origin}/page.html?{n}" for n in range(PAGES)))
        seen = ["--changes", "seen.db"]
        for label, flags in [("without `--changes`", []), ("all new", seen), ("all unchanged", seen)]:
            usage = timed(SCRAPE, "urls.txt", "--no-body", "--per-domain", "64", "--overwrite", "-q", *flags)
            size = f"{os.path.getsize('seen.db') / 1e6:.0f} MB" if flags else ""
            print(f"| {label} | {usage.seconds:.0f} s | {usage.peak_mib:.0f} MiB | {size} |", flush=True)


def write_listing(items: int, first: int) -> None:
    """Pages of 100 items, numbered from `first`. Every hundredth item's price depends on `first` too."""
    pages = items // 100
    for page in range(pages):
        numbers = range(first + 100 * page, first + 100 * page + 100)
        rows = "".join(f"<p><b>T{n}</b><u>Tea {n}</u><i>{4 + first * (n % 100 == 0)}</i></p>" for n in numbers)
        Path(f"list{page}.html").write_text(rows + f'<a href="list{page + 1}.html">Next</a>' * (page + 1 < pages))


def keyed_changes(sizes: tuple[int, ...] = (100_000, 1_000_000)) -> None:
    """On the second night, 50 items are gone, 50 are new, one in a hundred has changed, and half have moved."""
    print("| Items | Run | Time | Peak | The file |\n|---|---|---|---|---|")
    listing = "--each p --select sku=b --select name=u --select price=i --next a -o items.jsonl --overwrite -q".split()
    with local_nginx("etag off; if_modified_since off;") as origin:
        for items in sizes:
            file = f"items{items}.db"
            keyed = ["--key", "sku", "--changes", file]
            for label, first, flags, rows in [
                ("without `--changes --key`", 0, [], items),
                ("all new", 0, keyed, items),
                ("the second night", 50, keyed, 100 + items // 100 - 1),
            ]:
                write_listing(items, first)
                usage = timed(SCRAPE, f"{origin}/list0.html", *listing, *flags)
                with open("items.jsonl", "rb") as output:
                    assert sum(1 for _ in output) == rows
                size = f"{os.path.getsize(file) / 1e6:.0f} MB" if flags else ""
                print(f"| {items:,} | {label} | {usage.seconds:.1f} s | {usage.peak_mib:.0f} MiB | {size} |", flush=True)
