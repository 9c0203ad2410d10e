"""What the benchmarks share: the programs, a way to time them, and sites on loopback."""

from __future__ import annotations

import asyncio
import os
import socket
import subprocess
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

SCRAPE: str = os.path.abspath(os.environ.get("SCRAPE", Path(__file__).parents[2] / "target/release/scrape"))
CURL: str = os.environ.get("CURL", "curl")
CORES: list[int] = sorted(os.sched_getaffinity(0))
ENVIRONMENT: dict[str, str] = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}

# Given a site's number and a path, gives the status and any extra header lines.
Answer = Callable[[int, str], Awaitable[tuple[int, str]]]


@dataclass
class Usage:
    seconds: float
    cpu: float
    status: int
    peak_mib: float


def start(*command: str, core: int | None = None) -> subprocess.Popen[bytes]:
    pinned = [] if core is None else ["taskset", "-c", str(core)]
    null = subprocess.DEVNULL
    return subprocess.Popen([*pinned, *command], stdin=null, stdout=null, stderr=null, env=ENVIRONMENT)


def measure(*command: str, core: int | None = None) -> Usage:
    began = time.monotonic()
    _, status, usage = os.wait4(start(*command, core=core).pid, 0)
    cpu = usage.ru_utime + usage.ru_stime
    return Usage(time.monotonic() - began, cpu, os.waitstatus_to_exitcode(status), usage.ru_maxrss / 1024)


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def peak_mib(process: subprocess.Popen[bytes]) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def write_lines(name: str, lines: Iterable[str]) -> None:
    with open(name, "w") as file:
        file.writelines(f"{line}\n" for line in lines)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


@contextmanager
def serving(command: list[str], port: int, core: int | None = None) -> Iterator[None]:
    def is_up() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server = start(*command, core=core)
    try:
        assert wait_for(is_up, 10), f"{command[0]} did not start"
        yield
    finally:
        server.terminate()
        server.wait()


@contextmanager
def sites(count: int, answer: Answer) -> Iterator[list[str]]:
    """Serves `count` sites, each on a loopback address of its own, and yields their origins."""

    async def serve(site: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
                status, headers = await answer(site, path)
                head = f"HTTP/1.1 {status} .\r\n{headers}Content-Type: text/plain\r\nContent-Length: 2\r\n"
                writer.write(f"{head}\r\nok".encode())
        except (OSError, EOFError, asyncio.CancelledError):
            writer.close()

    async def listen() -> list[asyncio.Server]:
        hosts = enumerate(f"127.1.{site // 250}.{site % 250 + 1}" for site in range(count))
        return [await asyncio.start_server(partial(serve, site), host, 0, backlog=4096) for site, host in hosts]

    async def close() -> None:
        for server in servers:
            server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda _loop, _context: None)  # connections are cut at the end
    threading.Thread(target=loop.run_forever, daemon=True).start()
    servers = asyncio.run_coroutine_threadsafe(listen(), loop).result()
    try:
        yield ["http://{}:{}".format(*server.sockets[0].getsockname()) for server in servers]
    finally:
        asyncio.run_coroutine_threadsafe(close(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


@contextmanager
def local_nginx(server: str) -> Iterator[str]:
    """Serves the current folder from the first core, with these lines in the `server` block. Yields the origin."""
    port = free_port()
    Path("nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            root .; access_log off; sendfile on; keepalive_requests 100000000; default_type text/html;
            client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
            server {{ listen 127.0.0.1:{port}; {server} }}
        }}""")
    with serving(["nginx", "-p", os.getcwd(), "-e", "stderr", "-c", "nginx.conf"], port, CORES[0]):
        yield f"http://127.0.0.1:{port}"
