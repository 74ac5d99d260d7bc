"""Starts outgate, always with a password, rules and a log."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import loads
import origins
import peers
from servers import Server, serving, write

LOG = Path("access.log").resolve()
PORT = 3001


def rules(count: int, clients: int = 0) -> str:
    """A configuration with so many rules: names and wildcards, allowed and denied."""
    names = [f"{'*.' * (n % 2)}h{n}.d{n % 997}.test" for n in range(count - 1)]
    network = {
        "allowedDomains": [origins.PLAIN, *names[: count // 2]],
        "deniedDomains": names[count // 2 :],
        "allowedAddresses": [origins.ADDRESS],
        "strictAllowlist": True,
    }
    named = {f"c{n}": {"tokenFile": f"c{n}.token"} for n in range(clients)}
    settings = {"network": network} | ({"clients": named} if named else {})
    return write(f"rules-{count}.json", json.dumps(settings))


def check_log(at_least: float) -> None:
    """Fails unless so many decisions are on record."""
    if (found := LOG.read_bytes().count(b'"decision":"allow"')) < at_least:
        raise SystemExit(f"the log has {found} of {at_least:.0f} decisions")


def serve(
    program: str, *flags: str, **variables: str
) -> AbstractContextManager[Server]:
    command = ["env", *map("=".join, variables.items()), program, "serve"]
    files = ["--token-file", write("token", loads.TOKEN), "--audit", str(LOG)]
    return serving(PORT, *command, "--listen", f"127.0.0.1:{PORT}", *files, *flags)


def run(program: str, *flags: str) -> list[str]:
    """What goes before a command, to run it in a sandbox."""
    programs = str(Path("bin").resolve())
    return [
        program,
        "run",
        "--quiet",
        "--audit",
        str(LOG),
        "--allow-read",
        programs,
        *flags,
        "--",
    ]


@contextmanager
def route(program: str, command: str) -> Iterator[loads.Route]:
    """Through `serve` or `run`, with ten rules."""
    flags = ["--config", rules(10)]
    if command == "run":
        yield loads.Route("proxy", wrapper=run(program, *flags))
        LOG.unlink()
    else:
        with serve(program, *flags) as server:
            yield peers.checked(server)


@contextmanager
def inspected_route(program: str, command: str, origin: str) -> Iterator[loads.Route]:
    """The same, with rules for requests, and a secret to put in."""
    flags = [
        "--allow-address",
        origins.ADDRESS,
        "--strict",
        "--secret",
        f"KEY@{origin}",
    ]
    for path in ("small", "big"):
        flags += ["--allow-request", f"GET {origin}/{path}"]
    variables = {"SSL_CERT_FILE": origins.AUTHORITY, "KEY": origins.SECRET}
    if command == "run":
        yield loads.Route("proxy", variables, run(program, *flags))
        LOG.unlink()
    else:
        # A placeholder is the same in every gate.
        show = [
            "env",
            f"KEY={origins.SECRET}",
            *run(program, *flags),
            "printenv",
            "KEY",
        ]
        key = subprocess.check_output(show, cwd=loads.empty_folder(), text=True).strip()
        flags += ["--ca-cert", "ca.pem", "--ca-key", "ca.key"]
        with serve(program, *flags, **variables) as server:
            yield loads.through(server, SSL_CERT_FILE=origins.AUTHORITY, KEY=key)
