"""How long `scrape suggest` takes on large saved pages of several shapes, and how that grows with their size."""

from __future__ import annotations

import os
import statistics
import subprocess
import time
from pathlib import Path

from common import SCRAPE

MEGABYTES: float = float(os.environ.get("PAGE_MB", "5"))
ROUNDS: int = 3
# Each shape is the start of a page, the part that repeats, and the end.
SHAPES: dict[str, tuple[str, str, str]] = {
    "a listing": (
        "<h1>Teas</h1><ul class=products>",
        '<li class="product post-{0}"><a href="/p/{0}"><img src="/i/{0}.jpg"><h2>Green tea {0}</h2></a>'
        "<span class=price>${0}.50</span><p>Picked in spring, and steamed on day {0}.</p></li>\n",
        '</ul><a class=next href="?page=2">Next</a>',
    ),
    "a table": ("<table><tr><th>Tea<th>Price<th>Added", "<tr><td>Green tea {0}<td>${0}.50<td>2026-01-05\n", "</table>"),
    "an article": ("<h1>Tea</h1><article>", "<p>On day {0} the leaves were picked, steamed, rolled and dried.</p>\n", ""),
    "JSON in a script": ("<script id=state>[", '{{"id": {0}, "name": "Green tea {0}", "price": {0}.5}},\n', "{}]</script>"),
}


def seconds(shape: tuple[str, str, str], megabytes: float) -> float:
    start, part, end = shape
    count = int(megabytes * 1e6 / len(part.format(10000)))
    head = '<!doctype html><base href="http://shop.example/">'
    Path("page.html").write_text(head + start + "".join(map(part.format, range(count))) + end)
    times: list[float] = []
    for _ in range(ROUNDS):
        began = time.monotonic()
        subprocess.run([SCRAPE, "suggest", "page.html"], check=True, capture_output=True)
        times.append(time.monotonic() - began)
    return statistics.median(times)


def run() -> None:
    sizes = [MEGABYTES / 4, MEGABYTES / 2, MEGABYTES]
    print("| The page | " + " | ".join(f"{size:g} MB" for size in sizes) + " |\n|---|---|---|---|")
    for name, shape in SHAPES.items():
        print(f"| {name} | " + " | ".join(f"{seconds(shape, size):.2f} s" for size in sizes) + " |", flush=True)
