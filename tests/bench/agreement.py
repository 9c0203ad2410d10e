"""What scrape reads from real pages, beside lxml, pandas and the main content that Readability.js's maintainers accepted."""

from __future__ import annotations

import json
import os
import re
import statistics
import subprocess
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import StringIO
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
    """lxml's parser does not repair markup as a browser does, so results also differ where the two trees do."""
    import lxml.html

    def with_lxml(root: Any, path: str) -> list[Any]:
        found = root.xpath(path)
        if not isinstance(found, list):
            return [found]
        if path.endswith("@href"):
            return [len(found)]
        return [one_line(text) for text in found if text.is_attribute or text.strip()]

    pages = manual() + (articles() if ARTICLES else [])
    flags = [f"--select-all={number}={path}" for number, path in enumerate(XPATHS)]
    differences: list[str] = []
    for page, records in zip(pages, scraped(pages, *flags)):
        if not records:
            differences.append(f"{name_of(page)}: refused")
            continue
        root = lxml.html.document_fromstring(read(page).encode(), lxml.html.HTMLParser(encoding="utf-8"))
        for number, path in enumerate(XPATHS):
            ours = records[0]["fields"][str(number)]
            if path.endswith("@href"):
                ours = [len(ours)]
            elif path.startswith("/"):
                ours = list(map(one_line, ours))
            if ours != (theirs := with_lxml(root, path)):
                differences.append(f"{name_of(page)}: {path}: {str(ours)[:80]} and {str(theirs)[:80]}")
    print(*differences, f"{len(differences)} of {len(pages) * len(XPATHS)} results differ, on {len(pages)} pages", sep="\n")
