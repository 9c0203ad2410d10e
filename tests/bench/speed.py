"""Healthy sites, served by nginx on the first core while the client has the last."""

from __future__ import annotations

import os
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from common import CORES, CURL, SCRAPE, Usage, free_port, measure, serving, write_lines

ROUNDS: int = 7
ROW: str = '<tr class="row"><td><a href="/item/{0}">Café table no. {0}</a></td><td class="price">{0}.50</td></tr>\n'


def address(number: int) -> str:
    return f"127.{1 + number // 62500}.{number // 250 % 250}.{1 + number % 250}"


@contextmanager
def nginx() -> Iterator[dict[str, int]]:
    """Serves one page of 16 KiB at every loopback address, and yields the port of each protocol."""
    rows = "".join(ROW.format(n) for n in range(100, 252))
    Path("page.html").write_text(f"<h1>Tables</h1><table>{rows}</table>")
    key = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    subprocess.run([*key.split(), "-keyout", "key.pem", "-out", "cert.pem"], check=True, capture_output=True)
    ports = {name: free_port() for name in ("HTTP", "HTTPS", "HTTP/2", "closing")}
    Path("nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; worker_rlimit_nofile 16000;
        events {{ worker_connections 16000; }}
        http {{
            root .; allow 127.0.0.0/8; deny all; access_log off;
            sendfile on; tcp_nopush on; keepalive_requests 100000000; open_file_cache max=4;
            default_type text/html; charset utf-8; ssl_certificate cert.pem; ssl_certificate_key key.pem;
            client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            server {{
                listen {ports["HTTP"]} backlog=4096; listen {ports["HTTPS"]} ssl; listen {ports["HTTP/2"]} ssl http2;
                location ~ \\.(pem|conf)$ {{ deny all; }}
            }}
            server {{
                listen {ports["closing"]} backlog=4096; keepalive_timeout 0;
                location ~ \\.(pem|conf)$ {{ deny all; }}
            }}
        }}""")
    with serving(["nginx", "-p", os.getcwd(), "-e", "stderr", "-c", "nginx.conf"], ports["HTTP"], CORES[0]):
        yield ports


def write_list(scheme: str, port: int, pages: int, domains: int) -> None:
    urls = [f"{scheme}://{address(n % domains)}:{port}/page.html?{n}" for n in range(pages)]
    write_lines("urls.txt", urls)
    write_lines("curl.txt", (f"url={url}" for url in urls))


def timed(*command: str, ok: int = 0) -> Usage:
    """Runs the command on the last core. It must end with status 0 or `ok`."""
    usage = measure(*command, core=CORES[-1])
    assert usage.status in (0, ok), f"{command} ended with status {usage.status}"
    return usage


def scrape(*flags: str) -> Usage:
    return timed(SCRAPE, "urls.txt", "-q", "--insecure", *flags)


def pages_a_second() -> None:
    print("| Pages a second | scrape | curl | Ratio |\n|---|---|---|---|")
    with nginx() as ports:
        select = ["--select", "title=h1", "--select-all", "prices=.price"]
        loads = [("HTTP", 40_000, []), ("HTTPS", 20_000, []), ("HTTP/2", 20_000, []), ("HTTP", 3000, select)]
        for name, pages, flags in loads:
            write_list("http" if name == "HTTP" else "https", ports[name], pages, 50)
            curl = [CURL, *"-q -sfk --no-progress-meter -Z --parallel-max 64 -K curl.txt".split()]
            rounds = [(scrape("-o", "-", *flags).seconds, timed(*curl).seconds) for _ in range(ROUNDS)]
            ours, theirs = (pages / statistics.median(side) for side in zip(*rounds))
            ratio = statistics.median(curl_took / scrape_took for scrape_took, curl_took in rounds)
            label = name + (", `--select`" if flags else "")
            print(f"| {label} | {ours:,.0f} | {theirs:,.0f} | {ratio:.2f} |", flush=True)


def cpu_a_url() -> None:
    """Each list is run between two runs of its baseline, since the machine's speed drifts."""

    def microseconds(port: int, pages: int, domains: int) -> float:
        write_list("http", port, pages, domains)
        return scrape("-o", "-").cpu / pages * 1e6

    print("| URLs | Domains | Connections | CPU a URL | 100,000 on 50 | Ratio |\n|---|---|---|---|---|---|")
    with nginx() as ports:
        lists = [(1_000_000, 50), (1_000_000, 100_000), (100_000, 100_000)]
        for server, pages, domains in [*(("HTTP", *size) for size in lists), ("closing", 100_000, 100_000)]:
            before = microseconds(ports[server], 100_000, 50)
            cpu = microseconds(ports[server], pages, domains)
            base = (before + microseconds(ports[server], 100_000, 50)) / 2
            kept = "kept alive" if server == "HTTP" else "closed by the server"
            print(f"| {pages:,} | {domains:,} | {kept} | {cpu:.0f} µs | {base:.0f} µs | {cpu / base:.2f} |", flush=True)


def resume() -> None:
    """Needs 19 GB of disk, and as much memory to hold the output in the page cache."""
    print("| Records | Size | Resume | `wc -l` | Ratio |\n|---|---|---|---|---|")
    for records, flags in [("whole pages", []), ("`--no-body`", ["--no-body"])]:
        with nginx() as ports:
            write_list("http", ports["HTTP"], 1_000_000, 50)
            scrape("--overwrite", *flags)
        rounds = [(timed("wc", "-l", "results.jsonl").seconds, scrape("--append", *flags).seconds) for _ in range(3)]
        count, ours = (statistics.median(side) for side in zip(*rounds))
        size = os.path.getsize("results.jsonl") / 1e9
        print(f"| {records} | {size:.1f} GB | {ours:.1f} s | {count:.2f} s | {ours / count:.1f} |", flush=True)
        os.remove("results.jsonl")
