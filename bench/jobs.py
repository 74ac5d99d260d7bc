"""Times real jobs from start to end: outside a sandbox, in outgate's and in srt's."""

import json
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import gates
import origins
import peers
import registry
from rounds import BUILDS, Figures, Round, shuffled

COMMANDS = 200
WORKSPACE = Path.home() / "job"


def seconds(
    wrapper: list[str], command: list[str], is_done: Callable[[], bool]
) -> float:
    """Each starts in an empty workspace, and trusts the origin in its client's usual way."""
    shutil.rmtree(WORKSPACE, ignore_errors=True)
    WORKSPACE.mkdir()
    project = {"name": "job", "dependencies": {"p0": "^1.0.0"}}
    (WORKSPACE / "package.json").write_text(json.dumps(project))
    names = ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS")
    variables = os.environ | dict.fromkeys(names, origins.AUTHORITY)
    # The machine's own settings for npm may name other roots, or a proxy.
    variables["npm_config_globalconfig"] = os.devnull
    began = time.perf_counter()
    subprocess.run(
        # With a timeout of its own, Python would see the end up to 50 ms late.
        ["timeout", "--foreground", "--signal=KILL", "300", *wrapper, *command],
        cwd=WORKSPACE,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    took = time.perf_counter() - began
    if not is_done():
        raise SystemExit(f"{shlex.join(wrapper + command)} didn't do its job")
    return took


def compare(
    measure: str,
    chosen: Round,
    command: list[str],
    is_done: Callable[[], bool],
    rule: str = "",
) -> Figures:
    """With a `rule` for its requests, the job is also timed under inspection."""
    kinds = {measure: ["--allow", registry.ORIGIN]}
    if rule:
        kinds[f"{measure}-inspected"] = ["--allow-request", rule]
    common = ["--strict", "--allow-address", origins.ADDRESS]
    # Who, the rows that it is in, and what goes before the command.
    turns: list[tuple[str, list[str], list[str]]] = [("outside", list(kinds), [])]
    for key, flags in kinds.items():
        turns += [(it, [key], gates.run(it, *common, *flags)) for it in BUILDS]
    if not chosen.quick:
        turns.append(("srt", [measure], [*peers.srt().split(), "--"]))
    for who, keys, wrapper in shuffled(turns):
        took = seconds(wrapper, command, is_done)
        yield from ((key, who, took) for key in keys)


def count(pattern: str) -> int:
    return len(list(WORKSPACE.glob(pattern)))


def install(chosen: Round) -> Figures:
    line = f"npm install --registry {registry.URL}/npm/ --cache .cache --loglevel error"
    line += " --no-audit --no-fund --no-update-notifier --fetch-retries 0"
    with registry.served():
        yield from compare(
            "install",
            chosen,
            line.split(),
            lambda: count("node_modules/p*/f3.js") == registry.PACKAGES,
            f"GET {registry.ORIGIN}/npm/**",
        )


def clone(chosen: Round) -> Figures:
    with registry.served():
        yield from compare(
            "clone",
            chosen,
            ["git", "clone", "-q", f"{registry.URL}/git/app"],
            lambda: count("app/[0-9]*") == registry.FILES,
            f"git-fetch {registry.ORIGIN}/git/app",
        )


def loop(chosen: Round) -> Figures:
    script = f"for n in $(seq {COMMANDS}); do cp package.json copy$n; done"
    return compare(
        "loop", chosen, ["sh", "-c", script], lambda: count("copy*") == COMMANDS
    )
