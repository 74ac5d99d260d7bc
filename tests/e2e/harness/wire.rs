//! One end of a connection, with just enough HTTP to see exactly what crossed it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use super::event_timeout;

pub(super) trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// Keeps a copy of what is read.
struct RecordingReader(Box<dyn Stream>, Arc<Mutex<Vec<u8>>>);

impl Read for RecordingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.lock().unwrap().extend(&buffer[..count]);
        Ok(count)
    }
}

pub(crate) struct Wire {
    reader: BufReader<RecordingReader>,
    pub(crate) socket: TcpStream,
}

impl Wire {
    pub(crate) fn connect(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(event_timeout())).unwrap();
        socket.set_write_timeout(Some(event_timeout())).unwrap();
        let stream = Box::new(socket.try_clone().unwrap());
        Self::over(stream, socket, Arc::default())
    }

    pub(super) fn over(
        stream: Box<dyn Stream>,
        socket: TcpStream,
        copy: Arc<Mutex<Vec<u8>>>,
    ) -> Self {
        socket.set_nodelay(true).unwrap();
        let reader = BufReader::new(RecordingReader(stream, copy));
        Self { reader, socket }
    }

    pub(crate) fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let stream = &mut self.reader.get_mut().0;
        stream.write_all(bytes.as_ref())?;
        stream.flush()
    }

    #[track_caller]
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_send(bytes).unwrap();
        self
    }

    /// Sends in pieces of `size`, spaced so that the peer reads them apart.
    pub(crate) fn drip(&mut self, bytes: &[u8], size: usize) -> io::Result<()> {
        bytes.chunks(size).try_for_each(|piece| {
            std::thread::sleep(std::time::Duration::from_millis(2));
            self.try_send(piece)
        })
    }

    pub(crate) fn close_sending(&self) {
        // The gate may have reset the connection already, for what was just sent.
        if let Err(error) = self.socket.shutdown(Shutdown::Write) {
            assert_eq!(error.kind(), std::io::ErrorKind::NotConnected);
        }
    }

    /// The next available bytes, or `None` at EOF.
    pub(crate) fn some(&mut self) -> Option<Vec<u8>> {
        let bytes = self.reader.fill_buf().ok()?.to_vec();
        self.reader.consume(bytes.len());
        Some(bytes).filter(|bytes| !bytes.is_empty())
    }

    /// Asserts that exactly these bytes come next.
    #[track_caller]
    pub(crate) fn receives(&mut self, expected: &str) {
        let bytes = self.exactly(expected.len()).unwrap();
        assert_eq!(String::from_utf8_lossy(&bytes), expected);
    }

    /// Reads until EOF or RST.
    #[track_caller]
    pub(crate) fn rest(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.reader.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "still open");
        }
        bytes
    }

    pub(crate) fn try_head(&mut self) -> io::Result<Head> {
        let line = self.line()?;
        let mut fields = Vec::new();
        while let Some((name, value)) = self.line()?.split_once(':') {
            fields.push((name.to_ascii_lowercase(), value.trim().to_owned()));
        }
        Ok(Head { line, fields })
    }

    #[track_caller]
    pub(crate) fn head(&mut self) -> Head {
        self.try_head().expect("an HTTP head")
    }

    /// The body that `head` announces. An error means that the reader can tell it was cut.
    pub(crate) fn body(&mut self, head: &Head) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        if head.get("transfer-encoding") == Some("chunked") {
            while let Some(chunk) = self.chunk()? {
                body.extend(chunk);
            }
        } else if let Some(length) = head.get("content-length") {
            body = self.exactly(length.parse().unwrap())?;
        } else if head.line.starts_with("HTTP/") {
            self.reader.read_to_end(&mut body)?;
        }
        Ok(body)
    }

    pub(crate) fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let size = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
        let chunk = self.exactly(size)?;
        while !self.line()?.is_empty() {}
        Ok(Some(chunk).filter(|_| size > 0))
    }

    /// A whole reply: its head, and its body as text.
    #[track_caller]
    pub(crate) fn reply(&mut self) -> (Head, String) {
        let head = self.head();
        let body = self.body(&head).expect("a whole body");
        (head, String::from_utf8_lossy(&body).into_owned())
    }

    fn exactly(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.reader.read_exact(&mut bytes).map(|()| bytes)
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.reader.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        Ok(line.to_owned())
    }
}

/// The head of a request or a reply.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(crate) line: String,
    /// Names are in lower case.
    pub(crate) fields: Vec<(String, String)>,
}

impl Head {
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        let field = self.fields.iter().find(|field| field.0 == name)?;
        Some(&field.1)
    }

    /// The second word: a request's target, or a reply's status.
    pub(crate) fn target(&self) -> &str {
        self.line.split(' ').nth(1).unwrap_or_default()
    }

    /// A reply's status, followed by the source of the refusal if it is one: `403 strict`.
    pub(crate) fn verdict(&self) -> String {
        match self.get("outgate-denied") {
            Some(source) => format!("{} {source}", self.target()),
            None => self.target().to_owned(),
        }
    }

    pub(crate) fn status(&self) -> u16 {
        self.target().parse().unwrap()
    }
}
