"""Starts what outgate is compared with. Each proxy logs every request or tunnel to a file."""

import base64
import http.client
import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import origins
from loads import TOKEN, Route, through
from servers import Server, serving, write

CORES = len(os.sched_getaffinity(0))
CREDENTIALS = "Basic " + base64.b64encode(f"bench:{TOKEN}".encode()).decode()


def status(proxy: Server, method: str, origin: str, credentials: str) -> int | None:
    """None if the reply is slow, as Traffic Server's is until it has read /etc/hosts."""
    headers = {"Proxy-Authorization": credentials}
    client = http.client.HTTPConnection("127.0.0.1", proxy.port, timeout=0.5)
    with closing(client), suppress(TimeoutError):
        target = origin if method == "CONNECT" else f"http://{origin}/small"
        client.request(method, target, headers=headers)
        return client.getresponse().status
    return None


def checked(proxy: Server) -> Route:
    """Waits until a forward proxy serves, and fails unless it checks the password and the host."""
    stranger = "Basic " + base64.b64encode(b"bench:wrong").decode()
    deadline = time.monotonic() + 30
    for origin, credentials, expected in (
        (origins.PLAIN, CREDENTIALS, [200]),
        (origins.PLAIN, stranger, [401, 403, 407]),
        ("localhost:8080", CREDENTIALS, [403]),
    ):
        for method in ("GET", "CONNECT"):
            while (found := status(proxy, method, origin, credentials)) not in expected:
                if time.monotonic() > deadline or found == 200:
                    raise SystemExit(f"{proxy} answers {found}, not one of {expected}")
                time.sleep(0.05)
    return through(proxy)


@contextmanager
def traffic_server() -> Iterator[Route]:
    """It has no passwords of its own, so a rule compares the header with a fixed text."""
    home = Path("trafficserver").resolve()
    home.mkdir(exist_ok=True)
    records: dict[str, int | str] = {
        "admin.user_id": "#-1",
        "local_state_dir": str(home),
        "body_factory.template_sets_dir": "/etc/trafficserver/body_factory",
        "crash_log_helper": "NULL",
        "http.server_ports": "3004:ip-in=127.0.0.1",
        "http.connect_ports": "8080",
        "url_remap.remap_required": 0,
        "reverse_proxy.enabled": 0,
        "http.cache.http": 0,
        "http.insert_client_ip": 0,
        "http.insert_squid_x_forwarded_for": 0,
        "exec_thread.autoconfig": 0,
        "exec_thread.limit": CORES,
        "exec_thread.listen": 1,
        "accept_threads": 0,
        "http.server_session_sharing.pool": "thread",
        "net.connections_throttle": 16000,
        "hostdb.host_file.path": "/etc/hosts",
        "dns.resolv_conf": "NULL",
        "dns.nameservers": "127.0.0.1",
        "log.logfile_dir": str(home),
        "log.max_space_mb_headroom": 10,
    }
    files = {
        "records.config": "\n".join(
            f"CONFIG proxy.config.{key} {'INT' if isinstance(it, int) else 'STRING'} {it}"
            for key, it in records.items()
        ),
        "plugin.config": f"header_rewrite.so {home}/rules.config",
        "rules.config": f"""
            cond %{{READ_REQUEST_HDR_HOOK}}
            cond %{{CLIENT-HEADER:Proxy-Authorization}} ="{CREDENTIALS}" [NOT,OR]
            cond %{{CLIENT-URL:HOST}} ={origins.NAME} [NOT]
            set-status 403""",
        "ip_allow.yaml": "ip_allow: [{apply: in, ip_addrs: 127.0.0.1, action: allow, methods: ALL}]",
        "logging.yaml": """{logging: {
            formats: [{name: brief, format: '%<cqtq> %<ttms> %<chi> %<pssc> %<psql> %<cqhm> %<cquc>'}],
            logs: [{filename: access, format: brief, mode: ascii}]}}""",
        "remap.config": "",
        "storage.config": "",
        "ssl_multicert.config": "",
    }
    for name, text in files.items():
        write(f"{home}/{name}", text)
    with serving(
        3004, "env", f"PROXY_CONFIG_CONFIG_DIR={home}", "traffic_server"
    ) as server:
        yield checked(server)
    (home / "access.log").unlink(missing_ok=True)


@contextmanager
def haproxy(tuning: str, proxy: str) -> Iterator[Server]:
    settings = f"""
        global
            maxconn 1000
            nbthread {CORES}
            log stdout format raw local0
            {tuning}
        defaults
            log global
            timeout connect 30s
            timeout client 60s
            timeout server 60s
        listen bench
            {proxy}"""
    with serving(
        3005, "haproxy", "-db", "-f", write("haproxy.cfg", settings)
    ) as server:
        yield server


@contextmanager
def haproxy_relay() -> Iterator[Route]:
    """It splices each connection to one fixed address, and checks nothing."""
    proxy = f"""
        mode tcp
        option tcplog
        option splice-request
        option splice-response
        bind 127.0.0.1:3005
        server origin {origins.PLAIN}"""
    with haproxy("tune.pipesize 262144", proxy) as server:
        yield Route(f"127.0.0.1:{server.port}", server=server)


@contextmanager
def haproxy_inspecting(protocol: str) -> Iterator[Route]:
    """It is no forward proxy, so its clients connect to it as to the origin."""
    origin, placeholder = origins.SECURE[protocol], "p" * len(origins.SECRET)
    alpn = {"h1": "http/1.1", "h2": "h2"}[protocol]
    tuning = """
        tune.bufsize 65536
        tune.h2.initial-window-size 16777216"""
    proxy = f"""
        mode http
        option httplog
        http-reuse always
        bind 127.0.0.1:3005 ssl crt origin.pem alpn {alpn}
        acl listed path /small /big
        http-request deny unless METH_GET listed {{ req.hdr(host) -i {origin} }}
        http-request replace-header Authorization '^Bearer {placeholder}$' "Bearer {origins.SECRET}"
        server origin {origin} ssl alpn {alpn} verify required ca-file ca.pem verifyhost {origins.NAME}"""
    with haproxy(tuning, proxy) as server:
        variables = {"SSL_CERT_FILE": origins.AUTHORITY, "KEY": placeholder}
        yield Route(f"127.0.0.1:{server.port}", variables, server=server)


@contextmanager
def squid(workers: int = CORES) -> Iterator[Route]:
    digest = subprocess.check_output(["openssl", "passwd", "-apr1", TOKEN], text=True)
    helper = next(Path("/usr").glob("lib*/squid/basic_ncsa_auth"))
    # Its workers' sockets go there.
    Path("/run/squid").mkdir(exist_ok=True)
    settings = f"""
        workers {workers}
        http_port 127.0.0.1:3002 {"worker-queues" * (workers > 1)}
        auth_param basic program {helper} {write("passwords", f"bench:{digest}")}
        acl known proxy_auth REQUIRED
        acl listed dstdomain {origins.NAME}
        http_access allow known listed
        http_access deny all
        cache deny all
        cache_mem 0
        client_db off
        buffered_logs on
        access_log stdio:{Path.cwd()}/access.log
        cache_log /dev/null
        pid_filename none
        pinger_enable off
        visible_hostname bench
        max_filedescriptors 16384
        shutdown_lifetime 0 seconds"""
    mode = "--foreground" if workers > 1 else "-N"
    with serving(
        3002, "squid", mode, "-n", "bench", "-f", write("squid.conf", settings)
    ) as server:
        deadline = time.monotonic() + 30
        while server.listeners() < workers:
            if time.monotonic() > deadline:
                raise SystemExit(f"fewer than {workers} of squid's workers listen")
            time.sleep(0.02)
        yield checked(server)


@contextmanager
def tinyproxy() -> Iterator[Route]:
    settings = f"""
        Listen 127.0.0.1
        Port 3003
        MaxClients 16000
        BasicAuth bench {TOKEN}
        Filter "{write("filter", f"^{origins.NAME}$")}"
        FilterDefaultDeny Yes
        LogFile "{Path.cwd()}/access.log"
        LogLevel Connect"""
    with serving(
        3003, "tinyproxy", "-d", "-c", write("tinyproxy.conf", settings)
    ) as server:
        yield checked(server)


def srt() -> str:
    """What goes before a command, to run it in srt's sandbox."""
    # Listing the address is its counterpart of `--allow-address`.
    allowed = [origins.NAME, origins.ADDRESS]
    settings = {
        "network": {"allowedDomains": allowed, "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    return f"srt -s {write('srt.json', json.dumps(settings))}"
