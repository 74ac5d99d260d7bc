//! Passes clients on to Podman's service, and mends what it gets wrong of Docker's API.
//!
//! Bytes are relayed as they are, since a connection may turn into a container's streams. No client
//! sends a request before it has the last reply, so until then each request begins a read.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::Builder;

use serde_json::{Value, json};

use super::mounts::SERVICE;
use crate::sandbox::containers::HOST_ADDRESS;

const MAX_BODY_BYTES: u64 = 4 << 20;

/// Without `has_bridge`, a container that names no network gets the sandbox's.
pub(super) fn serve(listener: &UnixListener, has_bridge: bool) {
    for client in listener.incoming().flatten() {
        let _ =
            Builder::new().spawn(move || relay(&client, UnixStream::connect(SERVICE)?, has_bridge));
    }
}

/// The reply to a GET of `path` in Podman's own API, which may be several values.
pub(super) fn get(path: &str) -> Vec<Value> {
    let ask = || -> io::Result<Vec<Value>> {
        let (_, body) = request(&format!("GET /v4.0.0/libpod/{path}"))?;
        let values = serde_json::Deserializer::from_reader(body).into_iter();
        Ok(values.map_while(Result::ok).collect())
    };
    ask().unwrap_or_default()
}

/// Gives the reply's head. With HTTP/1.0, the body is all that follows.
fn request(line: &str) -> io::Result<(String, impl Read + use<>)> {
    let mut service = UnixStream::connect(SERVICE)?;
    service.write_all(format!("{line} HTTP/1.0\r\n\r\n").as_bytes())?;
    let (mut reply, mut head) = (BufReader::new(service), String::new());
    while !head.ends_with("\r\n\r\n") && reply.read_line(&mut head)? > 0 {}
    Ok((head, reply))
}

fn relay(mut client: &UnixStream, mut service: UnixStream, has_bridge: bool) -> io::Result<()> {
    let (mut replies, mut back) = (service.try_clone()?, client.try_clone()?);
    Builder::new().spawn(move || {
        let _ = io::copy(&mut replies, &mut back);
        let _ = back.shutdown(Shutdown::Both);
        replies.shutdown(Shutdown::Both)
    })?;
    // Either way the client is still to get all that the service has sent.
    let _ = pass_requests(client, &mut service, has_bridge);
    let _ = service.shutdown(Shutdown::Write);
    io::copy(&mut client, &mut io::sink()).map(drop)
}

fn pass_requests(
    client: &UnixStream,
    service: &mut UnixStream,
    has_bridge: bool,
) -> io::Result<()> {
    let mut requests = BufReader::with_capacity(64 << 10, client);
    while let read @ [_, ..] = requests.fill_buf()? {
        match Mended::of(read) {
            Some(Mended::Wait(target, id)) => return wait_for_removal(client, &target, &id),
            Some(Mended::Ping(line)) => return ping(client, &line),
            Some(Mended::Streams) => return io::copy(&mut requests, service).map(drop),
            Some(Mended::Create(mut sent, head, length)) => {
                let mut body = Vec::new();
                requests.consume(head);
                (&mut requests).take(length).read_to_end(&mut body)?;
                let body = adapt(&body, has_bridge).unwrap_or(body);
                write!(sent, "Content-Length: {}\r\n\r\n", body.len())?;
                service.write_all(&[sent, body].concat())?;
            }
            None => {
                let length = read.len();
                service.write_all(read)?;
                requests.consume(length);
            }
        }
    }
    Ok(())
}

pub(in crate::sandbox::linux) enum Mended {
    /// With the method and the target.
    Ping(String),
    /// With the target, and the container.
    Wait(String, String),
    /// With the head's lines but for `Content-Length`, and the lengths of the head and the body.
    Create(Vec<u8>, usize, u64),
    /// All that follows is a container's input.
    Streams,
}

impl Mended {
    pub(in crate::sandbox::linux) fn of(read: &[u8]) -> Option<Self> {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(head) = request.parse(read).ok()? else {
            return None;
        };
        let (method, target) = request.method.zip(request.path)?;
        let path = target.split('?').next()?;
        if path.ends_with("/_ping") {
            return Some(Self::Ping(format!("{method} {target}")));
        } else if method != "POST" {
            return None;
        } else if path.ends_with("/attach") || (path.contains("/exec/") && path.ends_with("/start"))
        {
            return Some(Self::Streams);
        }
        let (api, rest) = target.split_once("/containers/")?;
        if api.ends_with("libpod") {
            return None;
        } else if let Some(id) = rest.strip_suffix("/wait?condition=removed") {
            return Some(Self::Wait(target.into(), id.into()));
        }
        let is_length = |it: &&httparse::Header| it.name.eq_ignore_ascii_case("content-length");
        let length = str::from_utf8(request.headers.iter().find(is_length)?.value);
        let length = length
            .ok()?
            .parse()
            .ok()
            .filter(|it| *it <= MAX_BODY_BYTES)?;
        let mut lines = format!("{method} {target} HTTP/1.{}\r\n", request.version?).into_bytes();
        for field in request.headers.iter().filter(|it| !is_length(it)) {
            lines.extend([field.name.as_bytes(), b": ", field.value, b"\r\n"].concat());
        }
        path.ends_with("/containers/create")
            .then_some(Self::Create(lines, head, length))
    }
}

/// Podman 4.3 doesn't name its system, without which Docker's client takes no device.
fn ping(mut client: &UnixStream, line: &str) -> io::Result<()> {
    let (head, mut body) = request(line)?;
    client.write_all(head.replacen("\r\n", "\r\nOstype: linux\r\n", 1).as_bytes())?;
    io::copy(&mut body, &mut client).map(drop)
}

/// Before 4.6 Podman gives status 0 for any container that is removed, so that every `docker run
/// --rm` would succeed. Its events have the true one.
fn wait_for_removal(mut client: &UnixStream, target: &str, id: &str) -> io::Result<()> {
    let (head, mut reply) = request(&format!("POST {target}"))?;
    // The client starts the container only once it has the head.
    client.write_all(head.as_bytes())?;
    let mut body = Vec::new();
    reply.read_to_end(&mut body)?;
    if serde_json::from_slice(&body).is_ok_and(|it: Value| it["StatusCode"] == 0) {
        let filters = json!({"container": [id], "event": ["died"]}).to_string();
        let filters: String = url::form_urlencoded::byte_serialize(filters.as_bytes()).collect();
        let died = get(&format!("events?stream=false&since=0&filters={filters}")).pop();
        let status = died.and_then(|it| {
            it["Actor"]["Attributes"]["containerExitCode"]
                .as_str()?
                .parse::<i32>()
                .ok()
        });
        // One that was removed without having run has not succeeded.
        body = json!({"StatusCode": status.unwrap_or(125)})
            .to_string()
            .into();
    }
    client.write_all(&body)
}

/// Edits the request for a new container.
pub(in crate::sandbox::linux) fn adapt(body: &[u8], has_bridge: bool) -> Option<Vec<u8>> {
    let mut container: Value = serde_json::from_slice(body).ok()?;
    let hosts = container.pointer_mut("/HostConfig/ExtraHosts");
    for host in hosts.and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(name) = host.as_str()?.strip_suffix(":host-gateway") {
            *host = format!("{name}:{HOST_ADDRESS}").into();
        }
    }
    let mode = container.pointer_mut("/HostConfig/NetworkMode")?;
    if !has_bridge && ["", "default", "bridge"].iter().any(|it| mode == it) {
        *mode = "host".into();
        container.as_object_mut()?.remove("NetworkingConfig");
    }
    Some(container.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_body_gets_its_new_length_however_the_old_one_was_spelled() {
        let body = r#"{"HostConfig":{"NetworkMode":"default"}}"#;
        let edited = body.replace("default", "host");
        let start = "POST /containers/create HTTP/1.1\r\nHost: a\r\n";
        for name in ["Content-Length: ", "CONTENT-LENGTH:"] {
            let (mut client, front) = UnixStream::pair().unwrap();
            let (mut back, service) = UnixStream::pair().unwrap();
            let request = format!("{start}{name}{}\r\n\r\n{body}", body.len());
            client.write_all(request.as_bytes()).unwrap();
            drop(client);
            pass_requests(&front, &mut back, false).unwrap();
            drop(back);
            assert_eq!(
                io::read_to_string(service).unwrap(),
                format!("{start}Content-Length: {}\r\n\r\n{edited}", edited.len())
            );
        }
    }

    #[test]
    fn output_arrives_whole_after_the_service_has_stopped_reading_input() {
        const LENGTH: usize = 2 << 20;
        let (mut client, front) = UnixStream::pair().unwrap();
        let (back, mut service) = UnixStream::pair().unwrap();
        service.shutdown(Shutdown::Read).unwrap();
        std::thread::spawn(move || relay(&front, back, true));
        std::thread::spawn(move || service.write_all(&vec![7; LENGTH]));
        // More than the buffers hold, so the relay's write has failed by the end of this.
        client.write_all(&vec![0; LENGTH]).unwrap();
        let mut output = Vec::new();
        client.read_to_end(&mut output).unwrap();
        assert_eq!(output.len(), LENGTH);
    }
}
