//! HTTP/1.1 clients. They are written by hand, to leave the cores to the proxy.

use std::io;
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::route::Route;
use crate::tally::Tally;

const SMALL_BUFFER: usize = 16 * 1024;
const LARGE_BUFFER: usize = 256 * 1024;

pub(crate) async fn bulk(route: &Route, tally: &Tally) -> io::Result<()> {
    let (began, mut buffer) = (Instant::now(), vec![0; LARGE_BUFFER]);
    let (mut socket, request) = (route.tunnel().await?, get(route, "/big", "close"));
    let (length, _) = exchange(&mut socket, &request, 200, &mut buffer).await?;
    tally.add(length, began);
    Ok(())
}

pub(crate) async fn tunnels(route: &Route, tally: &Tally) -> io::Result<()> {
    let (request, mut buffer) = (get(route, "/small", "close"), vec![0; SMALL_BUFFER]);
    while let Some(began) = tally.begin() {
        exchange(&mut route.tunnel().await?, &request, 200, &mut buffer).await?;
        tally.add(1, began);
    }
    Ok(())
}

pub(crate) async fn idle(route: &Route, count: usize) -> io::Result<Vec<TcpStream>> {
    let (request, mut buffer) = (get(route, "/small", "keep-alive"), vec![0; SMALL_BUFFER]);
    let mut held = Vec::new();
    while held.len() < count {
        let mut socket = route.tunnel().await?;
        exchange(&mut socket, &request, 200, &mut buffer).await?;
        held.push(socket);
    }
    Ok(held)
}

pub(crate) async fn plain(route: &Route, tally: &Tally) -> io::Result<()> {
    let request = proxied_get(route, "");
    kept_alive(route, || &request, 200, tally).await
}

pub(crate) async fn refused(route: &Route, tally: &Tally) -> io::Result<()> {
    let request = || proxied_get(route, &format!("n{}.", tally.amount()));
    kept_alive(route, request, 403, tally).await
}

async fn kept_alive<R: AsRef<str>>(
    route: &Route,
    request: impl Fn() -> R,
    status: u16,
    tally: &Tally,
) -> io::Result<()> {
    let (mut open, mut buffer) = (None, vec![0; SMALL_BUFFER]);
    while let Some(began) = tally.begin() {
        let mut socket = match open.take() {
            Some(socket) => socket,
            None => route.connect().await?,
        };
        let (_, last) = exchange(&mut socket, request().as_ref(), status, &mut buffer).await?;
        open = (!last).then_some(socket);
        tally.add(1, began);
    }
    Ok(())
}

pub(crate) async fn tls_requests(route: &Route, tally: &Tally) -> io::Result<()> {
    let (request, mut buffer) = (keyed_get(route, "/small"), vec![0; SMALL_BUFFER]);
    let mut socket = route.secure("http/1.1").await?;
    while let Some(began) = tally.begin() {
        exchange(&mut socket, &request, 200, &mut buffer).await?;
        tally.add(1, began);
    }
    Ok(())
}

pub(crate) async fn tls_once(
    route: &Route,
    path: &str,
    status: u16,
    tally: &Tally,
) -> io::Result<()> {
    let (began, mut buffer) = (Instant::now(), vec![0; LARGE_BUFFER]);
    let (mut socket, request) = (route.secure("http/1.1").await?, keyed_get(route, path));
    let (length, _) = exchange(&mut socket, &request, status, &mut buffer).await?;
    tally.add(length, began);
    Ok(())
}

fn get(route: &Route, path: &str, connection: &str) -> String {
    let target = &route.target;
    format!("GET {path} HTTP/1.1\r\nHost: {target}\r\nConnection: {connection}\r\n\r\n")
}

fn keyed_get(route: &Route, path: &str) -> String {
    let (target, bearer) = (&route.target, &route.bearer);
    format!("GET {path} HTTP/1.1\r\nHost: {target}\r\nAuthorization: {bearer}\r\n\r\n")
}

fn proxied_get(route: &Route, label: &str) -> String {
    let host = format!("{label}{}", route.target);
    match &route.credentials {
        Some(line) => format!("GET http://{host}/small HTTP/1.1\r\nHost: {host}\r\n{line}\r\n"),
        None => get(route, "/small", "keep-alive"),
    }
}

/// Reads the whole reply. Gives the length of its body, and whether the connection is to close.
pub(crate) async fn exchange(
    socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
    request: &str,
    status: u16,
    buffer: &mut [u8],
) -> io::Result<(u64, bool)> {
    socket.write_all(request.as_bytes()).await?;
    socket.flush().await?;
    let (mut filled, cut) = (0, || io::Error::other("the reply was cut short"));
    let (head, length, last) = loop {
        filled += Some(socket.read(&mut buffer[filled..]).await?)
            .filter(|it| *it > 0)
            .ok_or_else(cut)?;
        let mut fields = [httparse::EMPTY_HEADER; 24];
        let mut reply = httparse::Response::new(&mut fields);
        if let httparse::Status::Complete(head) =
            reply.parse(&buffer[..filled]).map_err(io::Error::other)?
        {
            if reply.code != Some(status) {
                return Err(io::Error::other(String::from_utf8_lossy(&buffer[..filled])));
            }
            let field = |name| {
                let field = reply
                    .headers
                    .iter()
                    .find(|it| it.name.eq_ignore_ascii_case(name));
                field.and_then(|it| str::from_utf8(it.value).ok())
            };
            let length = field("content-length")
                .and_then(|it| it.parse().ok())
                .unwrap_or(0);
            break (head, length, field("connection") == Some("close"));
        }
    };
    // A body with no `Content-Length` would be taken for an empty one, and measure nothing.
    if (length as u64) < crate::SMALL_BYTES && status == 200 && request.starts_with("GET") {
        return Err(io::Error::other("the reply is too short, or has no length"));
    }
    while filled - head < length {
        filled += Some(socket.read(buffer).await?)
            .filter(|it| *it > 0)
            .ok_or_else(cut)?;
    }
    Ok((length as u64, last))
}
