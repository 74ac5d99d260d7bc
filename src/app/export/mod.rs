//! Sends the log's records to an OpenTelemetry collector, as OTLP logs over HTTP.
//!
//! The log's writer copies each stored line into a bounded queue, and never waits. A thread with a
//! runtime of its own sends batches from there, so it outlives the server and gets `exit` too.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod headers;
mod otlp;
mod queue;

use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;
use tokio::runtime::Builder;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

pub(crate) use queue::Counts;

use crate::approval::post::{PostClient, PostError};
use crate::audit::{Log, Record, Subscriber};
use crate::config::Export;
use crate::net::Routes;
use crate::util::sync::lock;
use crate::util::{crypto, notice};
use queue::Queue;

/// How long a record waits for others to share its request.
const BATCH_DELAY: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How long the collector may delay a gate's end.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: usize = 64 * 1024;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("audit.otlpHeadersEnv names {0}, which is not set; set it, or remove the key")]
    Unset(String),
    #[error("{0} doesn't hold headers for audit.otlp; write them as name=value,name=value")]
    Headers(String),
    #[error(
        "the credentials for {0} would cross the network in the clear; use https in audit.otlp"
    )]
    InTheClear(String),
    #[error("the export to audit.otlp can't start: {0}")]
    Thread(#[from] io::Error),
}

pub(crate) struct Exporter {
    origin: String,
    queue: Mutex<Queue>,
    /// Notified at the queue's first record, and when it has a full batch.
    queued: Notify,
    finishing: watch::Sender<bool>,
    /// Disconnected when the thread has ended.
    ended: Mutex<mpsc::Receiver<()>>,
    /// The last failure, and when one was last printed.
    failure: Mutex<Option<(String, Instant)>>,
}

impl Exporter {
    /// Starts to export `log`'s records, if a collector is configured.
    pub(crate) fn start(
        config: &Export,
        routes: &Routes,
        log: &Log,
        session: &str,
    ) -> Result<Option<Arc<Self>>, Error> {
        let Some(endpoint) = &config.collector else {
            return Ok(None);
        };
        let variable: Option<&str> = config.headers_variable.as_deref();
        if endpoint.is_in_the_clear() && (variable.is_some() || endpoint.has_credentials()) {
            return Err(Error::InTheClear(endpoint.origin()));
        }
        let client = PostClient::new(endpoint.clone(), None, routes.clone())
            .for_setting("audit.otlp", headers::read(variable)?);
        let encoder = otlp::Encoder::new(session);
        let (running, ended) = mpsc::channel::<()>();
        let exporter = Arc::new(Self {
            origin: endpoint.origin(),
            queue: Mutex::default(),
            queued: Notify::new(),
            finishing: watch::Sender::new(false),
            ended: Mutex::new(ended),
            failure: Mutex::default(),
        });
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let shared = exporter.clone();
        thread::Builder::new()
            .name("export".into())
            .spawn(move || {
                runtime.block_on(shared.run(&client, &encoder));
                drop(running);
            })?;
        log.subscribe(exporter.clone());
        Ok(Some(exporter))
    }

    pub(crate) fn counts(&self) -> Counts {
        lock(&self.queue).counts
    }

    /// Waits a moment for what is queued to be sent, and says how many records never were.
    pub(crate) fn finish(&self) {
        self.finishing.send_replace(true);
        let _ = lock(&self.ended).recv_timeout(FINISH_TIMEOUT);
        let Counts { sent, dropped } = lock(&self.queue).abandon();
        if dropped > 0 {
            let why: String = match &*lock(&self.failure) {
                Some((reason, _)) => reason.clone(),
                None => format!("{} didn't take them in time", self.origin),
            };
            notice::post(format_args!(
                "{dropped} of {} records were not exported: {why}; the audit log has them",
                sent + dropped
            ));
            notice::flush();
        }
    }

    async fn run(&self, client: &PostClient, encoder: &otlp::Encoder) {
        loop {
            self.wait_for(|queue| !queue.is_empty()).await;
            let _ = timeout(BATCH_DELAY, self.wait_for(Queue::has_full_batch)).await;
            let lines: Vec<Box<[u8]>> = lock(&self.queue).take_batch();
            if lines.is_empty() {
                return;
            }
            let Some(taken) = self
                .send(client, encoder.request(&lines), lines.len())
                .await
            else {
                return;
            };
            lock(&self.queue).end_batch(taken);
        }
    }

    /// Resolves when the queue meets `condition`, or the gate is ending.
    async fn wait_for(&self, condition: impl Fn(&Queue) -> bool) {
        let mut finishing = self.finishing.subscribe();
        while !condition(&lock(&self.queue)) {
            tokio::select! {
                () = self.queued.notified() => {}
                _ = finishing.wait_for(|it| *it) => return,
            }
        }
    }

    /// Sends a batch until the collector answers for good, and returns how many of its `records`
    /// it took. None if the gate is ending, and the collector is still away.
    async fn send(&self, client: &PostClient, body: Bytes, records: usize) -> Option<usize> {
        let mut backoff: Duration = FIRST_BACKOFF;
        loop {
            let is_last: bool = *self.finishing.borrow();
            let posted = timeout(REQUEST_TIMEOUT, client.post(body.clone(), MAX_REPLY_BYTES));
            let retry_after: Option<Duration> = match posted.await {
                Ok(Ok(reply)) => {
                    let rejected: usize = otlp::rejected(&reply).min(records);
                    if rejected > 0 {
                        self.note_failure(format!(
                            "{} rejected records; its own log may say why",
                            self.origin
                        ));
                    }
                    return Some(records - rejected);
                }
                Ok(Err(error)) => {
                    let may_retry: bool = is_retryable(&error);
                    self.note_failure(error.reason);
                    if !may_retry {
                        return Some(0);
                    }
                    error.retry_after
                }
                Err(_) => {
                    let seconds: u64 = REQUEST_TIMEOUT.as_secs();
                    self.note_failure(format!("{} didn't reply within {seconds} s", self.origin));
                    None
                }
            };
            if is_last {
                return None;
            }
            let asked: Duration = retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
            let mut finishing = self.finishing.subscribe();
            tokio::select! {
                () = sleep(asked.max(with_jitter(backoff))) => {}
                _ = finishing.wait_for(|it| *it) => {}
            }
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    fn note_failure(&self, reason: String) {
        let mut failure = lock(&self.failure);
        let warned: Option<Instant> = failure.as_ref().map(|it| it.1);
        let warned: Option<Instant> = warned.filter(|it| it.elapsed() < WARNING_INTERVAL);
        // At the end, `finish` gives the reason.
        if warned.is_none() && !*self.finishing.borrow() {
            notice::post(format_args!(
                "warning: the export of records is failing: {reason}"
            ));
        }
        *failure = Some((reason, warned.unwrap_or_else(Instant::now)));
    }
}

impl Subscriber for Exporter {
    fn on_record(&self, _: &Record, line: Option<&[u8]>) {
        let Some(line) = line else { return };
        let mut queue = lock(&self.queue);
        let was_empty: bool = queue.is_empty();
        queue.push(line);
        if was_empty || queue.has_full_batch() {
            self.queued.notify_one();
        }
    }
}

/// OTLP names the statuses that may be retried, and forbids it for the others.
fn is_retryable(error: &PostError) -> bool {
    (error.status).map_or(error.transient, |it| matches!(it.as_u16(), 429 | 502..=504))
}

/// From half of `delay` to all of it, so that a fleet's gates don't return together.
fn with_jitter(delay: Duration) -> Duration {
    let random = crypto::random::<1>().ok();
    let byte: u8 = random
        .and_then(|it| u8::from_str_radix(&it, 16).ok())
        .unwrap_or_default();
    delay * (256 + u32::from(byte)) / 512
}
