//! HTTP/2 clients, with windows so large that they never hold a download back.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::time::Instant;

use http::header::AUTHORIZATION;
use http::{Request, Uri};
use hyper::body::Body;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::route::Route;
use crate::tally::Tally;

const WINDOW: u32 = 16 << 20;

type Sender = SendRequest<String>;

pub(crate) async fn connect(route: &Route) -> io::Result<Sender> {
    let (sender, connection) = Builder::new(TokioExecutor::new())
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW)
        .handshake(TokioIo::new(route.secure("h2").await?))
        .await
        .map_err(io::Error::other)?;
    // Its failure reaches the requests.
    tokio::spawn(connection);
    Ok(sender)
}

pub(crate) async fn requests(mut sender: Sender, route: &Route, tally: &Tally) -> io::Result<()> {
    let uri = uri(route, "/small")?;
    while let Some(began) = tally.begin() {
        exchange(&mut sender, route, uri.clone(), 200).await?;
        tally.add(1, began);
    }
    Ok(())
}

pub(crate) async fn once(route: &Route, path: &str, status: u16, tally: &Tally) -> io::Result<()> {
    let began = Instant::now();
    let length = exchange(&mut connect(route).await?, route, uri(route, path)?, status).await?;
    tally.add(length, began);
    Ok(())
}

fn uri(route: &Route, path: &str) -> io::Result<Uri> {
    (format!("https://{}{path}", route.target).parse()).map_err(io::Error::other)
}

/// Reads the whole reply, and gives the length of its body.
async fn exchange(sender: &mut Sender, route: &Route, uri: Uri, status: u16) -> io::Result<u64> {
    let request = Request::get(uri).header(AUTHORIZATION, &route.bearer);
    let request = request.body(String::new()).map_err(io::Error::other)?;
    let reply = (sender.send_request(request).await).map_err(io::Error::other)?;
    if reply.status() != status {
        return Err(io::Error::other(format!("the reply is {reply:?}")));
    }
    let (mut body, mut length) = (reply.into_body(), 0);
    while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
        let frame = frame.map_err(io::Error::other)?;
        length += frame.data_ref().map_or(0, |it| it.len() as u64);
    }
    if length < crate::SMALL_BYTES && status == 200 {
        return Err(io::Error::other("the reply is too short"));
    }
    Ok(length)
}
