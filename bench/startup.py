"""Measures what a sandbox costs a command: its start, its report and its supervised calls."""

import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import peers
from repositories import git, with_members, workspace
from rounds import BUILDS, Figures, Round

MANY_FILES = 250_000
BWRAP = (
    "bwrap --unshare-user --unshare-pid --unshare-net --unshare-ipc --die-with-parent "
    "--new-session --ro-bind / / --dev /dev --proc /proc true"
)
RUNS = {it: f"{it} run --allow origin.test -- true" for it in BUILDS}


def milliseconds(line: str, folder: Path, times: int) -> float:
    def once() -> float:
        began = time.perf_counter()
        subprocess.run(line.split(), cwd=folder, check=True, stdin=subprocess.DEVNULL)
        return (time.perf_counter() - began) * 1000

    return statistics.median(once() for _ in range(times))


def in_turns(lines: dict[str, str], folder: Path) -> dict[str, float]:
    """Each line's median time. They alternate, so that a slow spell meets them all."""
    times: dict[str, list[float]] = {who: [] for who in lines}
    for _ in range(8):
        for who, line in lines.items():
            times[who].append(milliseconds(line, folder, 5))
    return {who: statistics.median(it) for who, it in times.items()}


@contextmanager
def session(program: str, folder: Path) -> Iterator[str]:
    """Gives what goes before a command, to run it in the session."""
    line = (
        f"{program} session start --owner {os.getpid()} --allow origin.test {program}"
    )
    subprocess.run(line.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)
    try:
        yield f"{program} session exec {program} --"
    finally:
        subprocess.run([program, "session", "stop", program], cwd=folder, check=True)


def start(chosen: Round) -> Figures:
    folder = workspace(10)
    for who, took in in_turns({"bwrap": BWRAP} | RUNS, folder).items():
        yield "start", who, took
    if not chosen.quick:
        yield "start", "srt", milliseconds(f"{peers.srt()} true", folder, 5)
    with ExitStack() as stack:
        lines = {
            it: f"{stack.enter_context(session(it, folder))} true" for it in BUILDS
        }
        for who, took in in_turns({"bwrap": BWRAP} | lines, folder).items():
            yield "exec", who, took


def report(_chosen: Round) -> Figures:
    folder = workspace(MANY_FILES)
    for who, median in in_turns({"bwrap": BWRAP} | RUNS, folder).items():
        yield "start-large", who, median
    # The index is brought up to date, as it is in a repository that is in use.
    git(folder, "status -s")
    run = f"outgate run --report {Path.home()}/report.json --"
    lines = {
        "outgate": f"{run} true",
        "changing": f"{run} touch a0/b0/0",
        "git status": "git status -s",
    }
    took: dict[str, list[float]] = {who: [] for who in lines}
    for _ in range(7):
        for who, line in lines.items():
            took[who].append(milliseconds(line, folder, 1))
            git(folder, "update-index -q --refresh")
    for measure, who in (("report", "outgate"), ("report-changed", "changing")):
        yield measure, "outgate", statistics.median(took[who])
        yield measure, "git status", statistics.median(took["git status"])


def children(_chosen: Round) -> Figures:
    """The same loop times `outgate run` on the host, and in a sandbox."""
    loop = (
        "import statistics, subprocess, timeit;"
        "run = lambda: subprocess.run('outgate run -- true'.split(), check=True);"
        "print(statistics.median(timeit.repeat(run, number=1, repeat=10)) * 1000)"
    )
    ways = {"a run": [], "outgate": ["outgate", "run", "--"]}
    times: dict[str, list[float]] = {who: [] for who in ways}
    # They alternate, so that a slow spell meets both.
    for _ in range(8):
        for who, way in ways.items():
            line = [*way, "python3", "-c", loop]
            times[who].append(float(subprocess.check_output(line, cwd=workspace(10))))
    for who, taken in times.items():
        yield "child", who, statistics.median(taken)


def members(_chosen: Round) -> Figures:
    for kind in ("submodules", "worktrees"):
        for who, count in (("outgate", 300), ("30 of them", 30)):
            top = with_members(kind, count)
            yield kind, who, milliseconds("outgate run -- true", top, 9)


def sockets(_chosen: Round) -> Figures:
    folder = workspace(10)
    program = (
        f"python3 {shutil.copy(Path(__file__).with_name('connects.py'), Path.home())}"
    )
    sandbox = "outgate run --allow-read ~/connects.py --"
    older = f"{program} without-landlock"
    for kind in ("unix", "tcp", "sendmsg"):
        ways = {"outgate": f"{older} {sandbox}", "Landlock": sandbox, "no sandbox": ""}
        for who, way in ways.items():
            line = f"{way} {program} {kind}".split()
            yield kind, who, float(subprocess.check_output(line, cwd=folder))
