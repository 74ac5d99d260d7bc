"""Measures the memory that a proxy holds: at rest, and for idle tunnels and clients."""

import http.client
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial

import gates
import loads
import origins
import peers
from rounds import BUILDS, Figures, Round
from servers import Server, kilobytes

IDLE_TUNNELS = 4000
IDLE_CLIENTS = 500
PROXIES: dict[str, Callable[[], AbstractContextManager[loads.Route]]] = {
    **{it: partial(gates.route, it, "serve") for it in BUILDS},
    # One process is squid at its smallest.
    "squid": partial(peers.squid, workers=1),
    "tinyproxy": peers.tinyproxy,
}


def in_turn(*names: str) -> Iterator[tuple[str, loads.Route, Server]]:
    for name in names:
        with PROXIES[name]() as route:
            assert route.server
            yield name, route, route.server


def kernel_kb() -> int:
    """The whole machine's, so it counts the client's and the origin's sockets too."""
    return kilobytes("/proc/meminfo", "SUnreclaim", "KernelStack", "PageTables")


def memory(_chosen: Round) -> Figures:
    for name, route, proxy in in_turn(*PROXIES):
        loads.start("idle", route, 1).communicate(timeout=120)
        yield "rest", name, proxy.resident_kb() / 1000
        yield "private", name, proxy.private_kb() / 1000
        gauges = {"idle": proxy.resident_kb, "kernel": kernel_kb}
        # The kernel frees the last round's sockets in its own time.
        time.sleep(1)
        before = {measure: read() for measure, read in gauges.items()}
        holder = loads.start("idle", route, IDLE_TUNNELS)
        opened = int(holder.stdout.readline() if holder.stdout else "")
        for measure, read in gauges.items():
            yield measure, name, (read() - before[measure]) / opened
        holder.communicate(timeout=120)


def fetch(proxy: Server, path: str) -> http.client.HTTPConnection:
    """Returns the connection, still open."""
    client = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=60)
    headers = {"Proxy-Authorization": peers.CREDENTIALS}
    client.request("GET", f"http://{origins.PLAIN}/{path}", headers=headers)
    reply = client.getresponse()
    reply.read()
    if reply.status != 200:
        raise SystemExit(f"/{path} gave {reply.status}")
    return client


def clients(_chosen: Round) -> Figures:
    for name, count in (("outgate", 1000), ("10 clients", 10)):
        with gates.serve("outgate", "--config", gates.rules(2000, count)) as proxy:
            fetch(proxy, "small").close()
            yield "clients", name, proxy.resident_kb() / 1000
    for name, _, proxy in in_turn(*BUILDS, "squid"):
        fetch(proxy, "large").close()
        before = proxy.resident_kb()
        idle = [fetch(proxy, "large") for _ in range(IDLE_CLIENTS)]
        yield "idle-plain", name, (proxy.resident_kb() - before) / len(idle)
        for client in idle:
            client.close()
