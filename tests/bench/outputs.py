"""Rows into SQLite and into a workbook, beside JSONL."""

from __future__ import annotations

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from common import SCRAPE, local_nginx, measure, write_lines

ROWS: int = int(os.environ.get("ROWS", "1000000"))
PER_PAGE: int = 100


def run() -> None:
    """Each row has five fields. The best of three runs counts, or of one for the workbook."""
    items = [
        {"id": n, "name": f"Garden table {n}", "price": n + 0.5, "day": "2026-03-04", "note": "Oak, seats six people"}
        for n in range(PER_PAGE)
    ]
    Path("items.json").write_text(json.dumps(items))
    with local_nginx("default_type application/json;") as origin:
        for rows in (ROWS // 10, ROWS):
            write_lines("urls.txt", (f"{origin}/items.json?page={n}" for n in range(rows // PER_PAGE)))
            seconds: dict[str, float] = {}
            for output, repeats in (("out.jsonl", 3), ("out.sqlite", 3), ("out.xlsx", 1)):
                usages = []
                for _ in range(repeats):
                    for old in Path().glob(f"{output}*"):
                        old.unlink()
                    usages.append(measure(SCRAPE, "urls.txt", "--each", "$[*]", "-o", output))
                assert all(usage.status == 0 for usage in usages)
                seconds[output] = min(usage.seconds for usage in usages)
                ratio = seconds[output] / seconds["out.jsonl"]
                peak = max(usage.peak_mib for usage in usages)
                print(f"{rows:,} rows into {output}: {seconds[output]:.2f} s, {ratio:.1f} x JSONL, {peak:.0f} MiB", flush=True)
            for name in ("out.sqlite", "out.xlsx.rows"):
                with closing(sqlite3.connect(name)) as database:
                    assert database.execute("SELECT count(*) FROM results").fetchone() == (rows,)
