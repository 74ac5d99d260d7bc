"""What each measure is called, whom it is compared with, and its target."""

from dataclasses import dataclass

# By measure, and by who was measured: a figure for each round.
Results = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    # Whom the ratio is to. With none, it is to the best of PEERS that was measured.
    peer: str | None = None
    # The ratio that is aimed at, if there is one.
    target: float | None = None
    # A bound on the figure itself, in place of a ratio.
    most: float | None = None

    @property
    def more_is_better(self) -> bool:
        return self.unit in ("a second", "MB/s")


PEERS = ("Traffic Server", "HAProxy", "squid")


def traffic(command: str) -> dict[str, Measure]:
    """The rows for `serve` or for `run`."""
    inspected = 1 if command == "run" else None
    rows = {
        "tunnels": ("new tunnels", "a second", 1.25),
        "tunnels-p99": ("a new tunnel, 99th percentile", "ms", None),
        "plain": ("plain requests", "a second", 1.25),
        "plain-p99": ("a plain request, 99th percentile", "ms", None),
        "bulk": ("one tunnel's throughput", "MB/s", 1.5),
        "bulk-cpu": ("CPU for each GB", "s", None),
    }
    for key, name in (("h1", "HTTP/1.1"), ("h2", "HTTP/2")):
        rows[key] = (f"inspected {name} requests", "a second", inspected)
        rows[f"{key}-p99"] = (
            f"an inspected {name} request, 99th percentile",
            "ms",
            None,
        )
        rows[f"{key}-bulk"] = (f"inspected {name} throughput", "MB/s", inspected)
    return {
        f"{key}/{command}": Measure(f"`{command}`: {title}", unit, None, target)
        for key, (title, unit, target) in rows.items()
    }


MEASURES = {
    "start": Measure("`run -- true`", "ms", "bwrap", 2),
    "exec": Measure("`session exec -- true`", "ms", "bwrap", 0.5),
    "install": Measure("`npm install` of 300 packages", "s", "outside", 1.1),
    "install-inspected": Measure("the same, inspected", "s", "outside", 1.1),
    "clone": Measure("`git clone` of 200 MB", "s", "outside", 1.1),
    "clone-inspected": Measure("the same, inspected", "s", "outside", 1.1),
    "loop": Measure("a loop of 200 commands", "s", "outside"),
    **traffic("run"),
    **traffic("serve"),
    "idle": Measure("memory for an idle tunnel", "KB", "tinyproxy", most=2.3),
    "kernel": Measure("kernel memory for one", "KB", "squid"),
    "rest": Measure("memory at rest", "MB", "squid", 0.26),
    "private": Measure("of that, not backed by files", "MB", "tinyproxy"),
    "start-large": Measure("`run -- true` among 250,000 files", "ms", "bwrap", 2.5),
    "report": Measure("the same with `--report`", "ms", "git status", 2),
    "report-changed": Measure("the same with a file rewritten", "ms", "git status", 2),
    "child": Measure("`run -- true` inside a run", "ms", "a run", 1),
    "submodules": Measure("`run -- true` with 300 submodules", "ms", "30 of them", 10),
    "worktrees": Measure("the same with 300 worktrees", "ms", "30 of them", 10),
    "unix": Measure("a supervised Unix `connect`", "µs", "no sandbox"),
    "tcp": Measure("a supervised TCP `connect`", "µs", "no sandbox"),
    "sendmsg": Measure("a supervised `sendmsg`", "µs", "no sandbox"),
    "clients": Measure(
        "memory for 1,000 clients of 2,000 rules", "MB", "10 clients", most=40
    ),
    "idle-plain": Measure(
        "memory for an idle client after a reply of 1 MB", "KB", "squid", most=16
    ),
    "decision": Measure("time per refusal among 100,000 rules", "µs", "10 rules", 2),
    "loading": Measure("loading those rules", "ms", "10 rules", most=500),
    "approvals": Measure("approvals through a store", "a second", "no store"),
    "approvals-time": Measure("time for one, with its tunnel", "µs", "no store"),
    "approvals-cpu": Measure("the store's CPU for one", "µs", "a PING"),
    "limited": Measure("tunnels under a shared rate limit", "a second", "no store"),
    "limited-time": Measure("time for one", "µs", "no store"),
    "limited-cpu": Measure("the store's CPU for one", "µs", "a PING"),
}
