//! Fuzz targets for an upstream proxy's URL and reply, for `NO_PROXY`, and for a store's URL.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::store::StoreUrl;
use super::{Routes, UpstreamProxy};
use crate::fuzz::{CANARY, Pieces, Target, assert_escaped, at_once, lossy, piece_sizes};
use crate::policy::Destination;

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[
    Target("upstream-url", url, &[b"http://me:p%40ss@proxy.test:3128/", b"[::1]:8", b"https://a.test"]),
    Target("upstream-reply", reply, &[
        b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nVia: a\r\n\r\nearly", b"HTTP/1.0 407 No\n\nbody",
    ]),
    Target("no-proxy", no_proxy, &[b".a.test,*.b.test:443; 10.0.0.0/8", b"*", b"[::1]:80,test"]),
    Target("store-url", store_url, &[b"rediss://me:p%40/w@[::1]:7/2", b"redis+sentinel://a.test,b.test:1/main"]),
];

/// What is shown names the same proxy and no login, and a login is safe in a header.
fn url(input: &[u8]) {
    if let Ok(proxy) = UpstreamProxy::parse(&lossy(input)) {
        let again = UpstreamProxy::parse(&proxy.to_string());
        let again = again.map(|it| (it.authorization().is_some(), it.address));
        assert_eq!(again, Ok((false, proxy.address.clone())));
        assert_escaped(proxy.authorization().unwrap_or_default());
    }
    let password = percent_encode(input, NON_ALPHANUMERIC);
    let shown = UpstreamProxy::parse(&format!("me:{CANARY}{password}@proxy.test:1"))
        .map(|it| it.to_string());
    assert_eq!(shown.as_deref(), Ok("http://proxy.test:1"));
}

/// However a reply is cut up, the same bytes are left for the tunnel.
fn reply(input: &[u8]) {
    let (Ok(proxy), Ok(to)) = (
        UpstreamProxy::parse("proxy.test"),
        Destination::new("a.test", 1),
    ) else {
        unreachable!()
    };
    let [whole, split @ ..] = piece_sizes(input).map(|size| {
        let mut stream = tokio::io::join(Pieces(input, size), Vec::new());
        let early = at_once(proxy.tunnel(&mut stream, &to));
        let early = early.inspect_err(|error| assert_escaped(&error.to_string()));
        early.ok().map(|early| [&early, stream.reader().0].concat())
    });
    assert!(split.iter().all(|it| *it == whole));
    assert!(whole.is_none_or(|rest| input.ends_with(&rest) && rest.len() < input.len()));
}

/// No entry spoils the next, and a name is never excepted by a part of one of its labels.
fn no_proxy(input: &[u8]) {
    let listed = lossy(input);
    let is_direct = |list: &str, host: &str| {
        let proxy = UpstreamProxy::parse("proxy.test").ok();
        let routes = Routes::new(proxy.as_ref(), |_| Some(list.to_owned()));
        let both = routes.ok().zip(Destination::new(host, 443).ok());
        both.map(|(routes, to)| routes.for_tunnel(&to).is_none())
    };
    assert_eq!(
        is_direct(&format!("{listed},last.test"), "a.last.test"),
        Some(true)
    );
    // The fuzzer learns constants from comparisons, so the label depends on the input.
    let label = BuildHasherDefault::<DefaultHasher>::default().hash_one(input);
    assert_eq!(
        is_direct(&listed, &format!("{label:x}a.test")),
        is_direct(&listed, &format!("{label:x}z.test"))
    );
}

/// What is shown names the same store, and no login.
fn store_url(input: &[u8]) {
    let text = lossy(input);
    if let Ok(shown) = StoreUrl::parse(&text).map(|it| it.to_string()) {
        let again = StoreUrl::parse(&shown).map(|it| (it.has_password(), it.to_string()));
        assert_eq!(again, Ok((false, shown)));
    }
    let shown = StoreUrl::parse(&format!("redis://me:{CANARY}{text}@store.test"));
    let shown = shown.map(|it| it.to_string());
    assert_eq!(shown.as_deref(), Ok("redis://store.test:6379"));
}
