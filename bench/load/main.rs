//! The benchmark's load generator. It checks every reply.
//!
//! `load MODE ROUTE TARGET AMOUNT`, where ROUTE is the address of a server that answers for TARGET,
//! or `proxy` for the one in `HTTP_PROXY`. Over TLS it trusts `SSL_CERT_FILE`, and sends `KEY` as a
//! bearer token. It prints a rate, and the time of one at the 99th percentile, in seconds.
//!
//! | MODE | AMOUNT | The rate of |
//! |---|---|---|
//! | `bulk` | | bytes of `/big`, through one tunnel |
//! | `tunnels` | seconds | tunnels, each with one request |
//! | `serial` | seconds | the same, from one client |
//! | `plain` | seconds | requests, on connections that are kept alive |
//! | `refused` | seconds | the same, for ever new names below TARGET, which must be refused |
//! | `h1-requests`, `h2-requests` | seconds | requests over TLS, in HTTP/1.1 or HTTP/2 |
//! | `h1-bulk`, `h2-bulk` | | bytes of `/big`, likewise |
//! | `h1-refused`, `h2-refused` | | nothing of use; fails unless `/other` gets a 403 |
//! | `idle` | tunnels | prints their number once all are open, and holds them until stdin ends |

mod http1;
mod http2;
mod route;
mod tally;

use std::io::{self, Read, Write};
use std::rc::Rc;

use tokio::task::{JoinSet, LocalSet};

use route::Route;
use tally::Tally;

/// Requests in flight.
const CLIENTS: usize = 32;
/// Of those, on each HTTP/2 connection.
const STREAMS: usize = 8;
/// The length of `/small`, the origin's shortest file.
const SMALL_BYTES: u64 = 512;

async fn client(mode: &str, route: &Route, tally: &Tally) -> io::Result<()> {
    match mode {
        "bulk" => http1::bulk(route, tally).await,
        "tunnels" | "serial" => http1::tunnels(route, tally).await,
        "plain" => http1::plain(route, tally).await,
        "refused" => http1::refused(route, tally).await,
        "h1-requests" => http1::tls_requests(route, tally).await,
        "h1-bulk" => http1::tls_once(route, "/big", 200, tally).await,
        "h1-refused" => http1::tls_once(route, "/other", 403, tally).await,
        "h2-bulk" => http2::once(route, "/big", 200, tally).await,
        "h2-refused" => http2::once(route, "/other", 403, tally).await,
        _ => Err(io::Error::other(format!("{mode} is no mode"))),
    }
}

async fn measure(mode: Rc<str>, route: Rc<Route>, seconds: f64) -> io::Result<()> {
    // Untimed, since a new `run` has yet to load its roots and make a certificate.
    match &*mode {
        "h1-requests" | "h1-bulk" => {
            http1::tls_once(&route, "/small", 200, &Tally::start(0.0)).await?;
        }
        "h2-requests" | "h2-bulk" => http2::once(&route, "/small", 200, &Tally::start(0.0)).await?,
        _ => {}
    }
    let (tally, mut clients) = (Rc::new(Tally::start(seconds)), JoinSet::new());
    if &*mode == "h2-requests" {
        for _ in 0..CLIENTS / STREAMS {
            for sender in std::iter::repeat_n(http2::connect(&route).await?, STREAMS) {
                let (route, tally) = (route.clone(), tally.clone());
                clients.spawn_local(async move { http2::requests(sender, &route, &tally).await });
            }
        }
    } else {
        let many = matches!(&*mode, "tunnels" | "plain" | "refused" | "h1-requests");
        for _ in 0..if many { CLIENTS } else { 1 } {
            let (mode, route, tally) = (mode.clone(), route.clone(), tally.clone());
            clients.spawn_local(async move { client(&mode, &route, &tally).await });
        }
    }
    while let Some(outcome) = clients.join_next().await {
        outcome??;
    }
    let (rate, p99) = tally.finish()?;
    writeln!(io::stdout(), "{rate} {}", p99.as_secs_f64())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, mode, route, target, amount] = Vec::from_iter(std::env::args())
        .try_into()
        .map_err(|_| "usage: load MODE ROUTE TARGET AMOUNT")?;
    let route = Rc::new(Route::new(&route, target)?);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    if mode == "idle" {
        let held = runtime.block_on(http1::idle(&route, amount.parse()?))?;
        writeln!(io::stdout(), "{}", held.len())?;
        io::stdin().read_to_end(&mut Vec::new())?;
        return Ok(());
    }
    Ok(LocalSet::new().block_on(&runtime, measure(mode.into(), route, amount.parse()?))?)
}
