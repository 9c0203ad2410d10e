"""What scrape reads from real pages, beside lxml, pandas and the main content that Readability.js's maintainers accepted."""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import threading
from collections import Counter
from functools import cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

from common import ENVIRONMENT, SCRAPE, write_lines

MANUAL: Path = Path("/usr/share/doc/python3.11/html/library")
# A folder of Readability.js's test pages, each a folder with source.html and expected.html.
ARTICLES: str | None = os.environ.get("ARTICLES") and os.path.abspath(os.environ["ARTICLES"])
BLOCKS: list[str] = """address article aside blockquote br caption dd div dt figcaption figure footer h1 h2 h3 h4 h5 h6 header hr li p
    pre section table td th tr ul ol""".split()
XPATHS: list[str] = [
    "count(//*)",
    "count(//p[a][not(@class)])",
    "count(//text()[normalize-space()])",
    "count(//comment())",
    "count(//div[count(*) > 2]/*[position() mod 2 = 0])",
    "count(//li[last()]/preceding-sibling::li)",
    "count((//p)[3]/following::a | (//p)[3]/preceding::a)",
    "count(//a[@href = ../following-sibling::*[1]/a/@href])",
    "sum(//img/@width[. > 0])",
    "boolean(//table//td[2])",
    "name((//a)[last()]/ancestor::*[2])",
    "normalize-space(//title)",
    "string-length(normalize-space(//h1))",
    "translate(substring(normalize-space((//p)[2]), 3, 40), 'aeiou', 'AEI')",
    "substring-before(substring-after((//a[starts-with(@href, 'http')])[1]/@href, '//'), '/')",
    "//meta[contains(@name, 'e')]/@content",
    "//p/a/@href",
    "//h2/following-sibling::p[1]/text()",
    "//dt/following-sibling::dd[1]/p[1]/text()[1]",
    "//a/preceding::h2[1]/text()",
    "//*[self::ul or self::ol]/li[2]//text()",
    "//code/ancestor-or-self::*[@id][1]/@id",
]


def articles() -> list[Path]:
    assert ARTICLES, "set ARTICLES to the folder test/test-pages of mozilla/readability"
    return sorted(Path(ARTICLES).glob("*/source.html"))


def manual() -> list[Path]:
    assert MANUAL.is_dir(), "install python3.11-doc"
    return sorted(MANUAL.glob("*.html"))


def read(page: Path) -> str:
    return page.read_text(encoding="utf-8", errors="replace")


def scraped(pages: list[Path], *flags: str) -> list[list[dict[str, Any]]]:
    """The records of each page. No link is followed, so nothing but the local server is asked."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(read(pages[int(self.path[1:])]).encode())

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        write_lines("urls.txt", (f"http://127.0.0.1:{server.server_port}/{number}" for number in range(len(pages))))
        command = [SCRAPE, "urls.txt", "-o", "-", "-q", "-c", "4", "--no-refresh", *flags]
        output = subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, check=False).stdout
        server.shutdown()
    records: list[list[dict[str, Any]]] = [[] for _ in pages]
    for record in map(json.loads, output.splitlines()):
        records[int(record["url"].rsplit("/", 1)[1])].append(record)
    return records


def one_line(text: str) -> str:
    return " ".join(text.split())


def name_of(page: Path) -> str:
    return page.parent.name if page.name == "source.html" else page.name


def f1(found: str, wanted: str) -> float:
    """Compares two texts in runs of four words."""

    def runs(text: str) -> Counter[tuple[str, ...]]:
        words = re.findall(r"[^\W_]+", text.lower())
        return Counter(tuple(words[start : start + 4]) for start in range(max(len(words) - 3, 1)))

    ours, theirs = runs(found), runs(wanted)
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def main_content() -> None:
    """Both sides are compared as HTML's text, so Markdown's own signs count for nothing."""
    import lxml.html
    from markdown_it import MarkdownIt

    def text_of(element: Any) -> str:
        for block in element.iter(*BLOCKS):
            block.text = f" {block.text or ''}"
            block.tail = f" {block.tail or ''}"
        return "".join(element.xpath(".//text()[not(ancestor::script or ancestor::style)]"))

    renderer = MarkdownIt().enable(["table", "strikethrough"])
    references = [
        ("articles", articles(), lambda page: lxml.html.fromstring(read(page.with_name("expected.html")))),
        ("pages of Python's manual", manual()[::8], lambda page: lxml.html.fromstring(read(page)).find_class("body")[0]),
    ]
    for label, pages, reference in references:
        scores: dict[str, float] = {}
        for page, records in zip(pages, scraped(pages, "--markdown")):
            html = renderer.render(records[0]["fields"]["markdown"] if records else "")
            scores[name_of(page)] = f1(text_of(lxml.html.fromstring(f"<div>{html}</div>")), text_of(reference(page)))
        worst = ", ".join(f"{name} {scores[name]:.2f}" for name in sorted(scores, key=scores.__getitem__)[:8])
        print(f"{len(pages)} {label}: mean F1 {statistics.mean(scores.values()):.3f}; lowest: {worst}")


def xpath() -> None:
    """lxml's parser does not repair markup as a browser does. Where that shows, lxml gets html5lib's tree instead."""
    import html5lib
    import lxml.html

    def with_lxml(root: Any, path: str) -> list[Any]:
        found = root.xpath(path)
        if not isinstance(found, list):
            return [found]
        if path.endswith("@href"):
            return [len(found)]
        return [one_line(text) for text in found if text.is_attribute or text.strip()]

    def comparable(values: list[Any], path: str) -> list[Any]:
        """scrape makes links absolute, so they are only counted."""
        if path.endswith("@href"):
            return [len(values)]
        return list(map(one_line, values)) if path.startswith("/") else values

    pages = manual() + articles()
    flags = [f"--select-all={number}={path}" for number, path in enumerate(XPATHS)]
    outcomes: Counter[str] = Counter()
    for page, records in zip(pages, scraped(pages, *flags)):
        root = lxml.html.document_fromstring(read(page).encode(), lxml.html.HTMLParser(encoding="utf-8"))
        repaired = cache(partial(html5lib.parse, read(page), treebuilder="lxml", namespaceHTMLElements=False))
        for number, path in enumerate(XPATHS):
            # A page's fields share one budget, so a refused page is asked again for each path.
            own = records or scraped([page], flags[number])[0]
            ours = comparable(own[0]["fields"][str(number)], path) if own else None
            if ours == with_lxml(root, path):
                outcomes["agree"] += 1
            elif ours == (theirs := with_lxml(repaired(), path)):
                outcomes["agree on html5lib's tree"] += 1
            else:
                outcomes["differ" if own else "refused"] += 1
                print(f"{name_of(page)}: {path}: {str(ours)[:80]} and {str(theirs)[:80]}")
    print(f"{len(XPATHS)} paths on {len(pages)} pages: {dict(outcomes)}")


def tables() -> None:
    """Each table is compared on a page of its own. pandas joins blocks without a space, so spaces are ignored."""
    import lxml.html
    import pandas

    def squeezed(value: Any) -> str:
        return "" if value is None or pandas.isna(value) else "".join(str(value).split())

    def heading(column: Any, number: int) -> str:
        parts = [squeezed(part) for part in (column if isinstance(column, tuple) else [column]) if isinstance(part, str)]
        joined = "".join(part for part, _ in groupby(part for part in parts if not part.startswith("Unnamed:")))
        return re.sub(r"\.\d+$", "", joined) or f"column_{number + 1}"

    files: list[Path] = []
    for page in manual() + articles():
        for number, table in enumerate(lxml.html.fromstring(read(page).encode()).iter("table")):
            files.append(Path(f"{name_of(page)}-{number}"))
            files[-1].write_text(lxml.html.tostring(table, encoding="unicode", with_tail=False))
    outcomes: Counter[str] = Counter()
    for file, records in zip(files, scraped(files, "--table", "body > table")):
        ours = [[squeezed(value) for value in record["fields"].values()] for record in records]
        names = [re.sub(r"(?<!column)_\d+$", "", squeezed(name)) for record in records[:1] for name in record["fields"]]
        try:
            width = pandas.read_html(StringIO(read(file)), flavor="lxml")[0].shape[1]
            as_text = dict.fromkeys(range(width), str)
            frame = pandas.read_html(StringIO(read(file)), converters=as_text, thousands=None, keep_default_na=False)[0]
        except (ValueError, IndexError):
            outcomes["pandas finds no table"] += 1
            continue
        theirs = [list(map(squeezed, row)) for row in frame.itertuples(index=False)]
        their_names = [heading(column, number) for number, column in enumerate(frame.columns)] if theirs else []
        if (names, ours) == (their_names, theirs):
            outcomes["agree"] += 1
            continue
        if "<table" in read(file)[1:]:
            outcomes["differ, with a nested table"] += 1
            continue
        outcomes["differ"] += 1
        first = next(pair for pair in zip_longest([names, *ours], [their_names, *theirs]) if pair[0] != pair[1])
        print(f"{file}: {str(first[0])[:150]} and {str(first[1])[:150]}")
    print(f"{len(files)} tables: {dict(outcomes)}")
