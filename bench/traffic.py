"""Measures tunnels and requests, through `serve` and `run` and through the peers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import gates
import loads
import origins
import peers
from rounds import BUILDS, Figures, Round, shuffled

Start = Callable[[], AbstractContextManager[loads.Route]]
Gate = Callable[[str, str], AbstractContextManager[loads.Route]]


def in_turn(
    chosen: Round, gate: Gate, others: dict[str, Start], origin: str = origins.PLAIN
) -> Iterator[tuple[str, list[str], loads.Route]]:
    """Starts each in turn. Gives its name, the commands whose rows it is in, and its route.

    The first of `others` is the peer that the target names.
    """
    others = others | {"direct": lambda: nullcontext(loads.direct(origin))}
    names = list(others)[: 1 if chosen.quick else None]
    turns = [(who, chosen.commands, others[who]) for who in names]
    for build in BUILDS:
        for command in chosen.commands:
            turns.append((build, [command], partial(gate, build, command)))
    for who, commands, start in shuffled(turns):
        with start() as route:
            yield who, commands, route


def requests(
    measure: str, who: str, commands: list[str], outcome: loads.Outcome, seconds: float
) -> Figures:
    if who in BUILDS:
        gates.check_log(outcome.rate * seconds)
    for command in commands:
        yield f"{measure}/{command}", who, outcome.rate
        yield f"{measure}-p99/{command}", who, outcome.p99_seconds * 1000


def rate(mode: str, chosen: Round) -> Figures:
    others: dict[str, Start] = {
        "Traffic Server": peers.traffic_server,
        "squid": peers.squid,
    }
    for who, commands, route in in_turn(chosen, gates.route, others):
        outcome = loads.run(mode, route, chosen.seconds)
        yield from requests(mode, who, commands, outcome, chosen.seconds)


def bulk(chosen: Round) -> Figures:
    others: dict[str, Start] = {
        "HAProxy": peers.haproxy_relay,
        "Traffic Server": peers.traffic_server,
        "squid": peers.squid,
    }
    # The first reading of the file fills the page cache.
    loads.run("bulk", loads.direct(origins.PLAIN))
    for who, commands, route in in_turn(chosen, gates.route, others):
        before = route.server.cpu_seconds() if route.server else 0
        speed = loads.run("bulk", route).rate / 1e6
        yield from ((f"bulk/{command}", who, speed) for command in commands)
        if route.server and "serve" in commands:
            spent = route.server.cpu_seconds() - before
            yield "bulk-cpu/serve", who, spent / (origins.BIG_BYTES / 1e9)


def inspected(protocol: str, chosen: Round) -> Figures:
    origin = origins.SECURE[protocol]
    gate = partial(gates.inspected_route, origin=origin)
    others: dict[str, Start] = {"HAProxy": partial(peers.haproxy_inspecting, protocol)}
    with origins.secure():
        for who, commands, route in in_turn(chosen, gate, others, origin):
            load = partial(loads.run, route=route, amount=chosen.seconds, origin=origin)
            if who != "direct":
                # Fails unless the proxy enforces its rule.
                load(f"{protocol}-refused")
            outcome = load(f"{protocol}-requests")
            yield from requests(protocol, who, commands, outcome, chosen.seconds)
            speed = load(f"{protocol}-bulk").rate / 1e6
            yield from ((f"{protocol}-bulk/{it}", who, speed) for it in commands)
