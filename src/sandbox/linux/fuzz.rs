//! Fuzz targets for `/etc/hosts` and `nsswitch.conf`, for the kernel's table of sockets, and for a
//! container engine's ids and requests.

use std::net::SocketAddr;

use super::containers::api::{self, Mended};
use super::containers::ids;
use super::{resolver, socket_owners};
use crate::fuzz::{Target, lossy};

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[
    Target("name-files", names, &[b"127.0.0.1 localhost\r\nff02::1 ip6-a # b\n10.0.0.1 c", b"hosts : files mdns\n"]),
    Target("subordinate-ids", ranges, &[b"me:100000:65536\r\n7:1:2\nother:3:4"]),
    Target("engine-request", engine_request, &[
        b"POST /v1.41/containers/create?name=a HTTP/1.1\r\nHost: b\r\ncontent-length:2\r\n\r\n{}",
        b"POST /containers/a/wait?condition=removed HTTP/1.1\r\n\r\n", b"HEAD /_ping HTTP/1.0\n\n",
        br#"{"HostConfig": {"NetworkMode": "", "ExtraHosts": ["a:host-gateway"]}, "NetworkingConfig": {}}"#,
    ]),
    Target("socket-table", sockets, &[b"0: 01000001:0001 0000000000000000FFFF000001000001:0002 01 0:0 0:0 0 0 0 7"]),
];

/// Whatever comes before it, no line is left that would answer a name without the stub.
fn names(input: &[u8]) {
    let text = lossy(input);
    assert!(
        !resolver::local_hosts(&format!("{text}\n192.0.2.1 a.test"))
            .lines()
            .any(|it| it == "192.0.2.1 a.test")
    );
    assert!(
        resolver::nsswitch_without_services(&format!("{text}\nhosts: resolve"))
            .ends_with("\nhosts: files dns\n")
    );
}

/// No row hides the one after it.
fn sockets(input: &[u8]) {
    // This address is the same in either order of bytes.
    let [from, to] = [1, 2].map(|port| SocketAddr::from(([1, 0, 0, 1], port)));
    let table = lossy(input) + "\n1: 01000001:0001 01000001:0002 01 0:0 0:0 0 0 0 9";
    assert!(socket_owners::find_inode(&table, from, to).is_some_and(|inode| inode != 0));
}

/// The kernel refuses a map whose ranges overlap.
fn ranges(input: &[u8]) {
    let mut ranges = ids::parse(&lossy(input), ["me", "7"]);
    ranges.sort_unstable();
    assert!(ranges.is_sorted_by(|a, b| a.0 + a.1 <= b.0));
}

/// An edited head has only the new length, and an edited body asks for no bridge.
fn engine_request(input: &[u8]) {
    if let Some(Mended::Create(lines, ..)) = Mended::of(input) {
        let head = [&lines[..], b"Content-Length: 7\r\n\r\n"].concat();
        let Some(Mended::Create(same, read, 7)) = Mended::of(&head) else {
            unreachable!("{}", head.escape_ascii())
        };
        assert_eq!((same, read), (lines, head.len()));
    }
    if let Some(body) = api::adapt(input, false) {
        let edited: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let mode = edited.pointer("/HostConfig/NetworkMode");
        assert!(mode.is_some_and(|it| it != "" && it != "bridge" && it != "default"));
    }
}
