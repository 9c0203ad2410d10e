"""Extraction from real pages: scrape's whole process, fetching included, beside two Python parsers alone."""

from __future__ import annotations

import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from common import write_lines
from speed import ROUNDS, address, nginx, scrape

MANUAL: str = "/usr/share/doc/python3.11/html/library"
LOADS: dict[str, list[str]] = {
    "the title and every link in a paragraph": ["--select", "title=title", "--select-all", "links=p > a@href"],
    "the first heading only": ["--select", "heading=h1"],
    "a row for each `<dt>`": ["--each", "dt", "--select", "id=@id", "--select", "text=:scope"],
    "`--markdown`": ["--markdown"],
}


def python_parsers() -> dict[str, Callable[[bytes], object]]:
    """Each takes the same fields as the first load. They are imported here because no other benchmark needs them."""
    import parsel
    from selectolax.lexbor import LexborHTMLParser

    def with_selectolax(page: bytes) -> object:
        document = LexborHTMLParser(page)
        return document.css_first("title").text(), [link.attrs.get("href") for link in document.css("p > a")]

    def with_parsel(page: bytes) -> object:
        document = parsel.Selector(body=page, encoding="utf-8", type="html")
        return document.css("title::text").get(), document.css("p > a::attr(href)").getall()

    return {"selectolax": with_selectolax, "parsel": with_parsel}


def cpu_seconds(parse: Callable[[bytes], object], pages: list[bytes]) -> float:
    began = time.process_time()
    for page in pages:
        parse(page)
    return time.process_time() - began


def run() -> None:
    """Each round measures every program once, because the machine's speed drifts."""
    files = sorted(Path(os.environ.get("PAGES", MANUAL)).glob("*.html"))
    assert files, "install python3.11-doc, or set PAGES to a folder of .html files"
    pages = [Path(shutil.copy(file, f"{number}.html")).read_bytes() for number, file in enumerate(files)]
    parsers = python_parsers()
    seconds: dict[str, list[float]] = {}
    with nginx() as ports:
        write_lines("urls.txt", (f"http://{address(n % 50)}:{ports['HTTP']}/{n}.html" for n in range(len(pages))))
        for _ in range(ROUNDS):
            for name, parse in parsers.items():
                seconds.setdefault(name, []).append(cpu_seconds(parse, pages))
            for name, flags in LOADS.items():
                seconds.setdefault(f"scrape, {name}", []).append(scrape("--overwrite", *flags).cpu)
    mib = sum(map(len, pages)) / 2**20
    print("| Program | MiB a CPU second | Times selectolax |\n|---|---|---|")
    for name, times in seconds.items():
        ratio = statistics.median(theirs / ours for theirs, ours in zip(seconds["selectolax"], times))
        print(f"| {name} | {mib / statistics.median(times):.0f} | {ratio:.2f} |")
