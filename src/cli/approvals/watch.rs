//! `outgate approvals watch`: the prompt, for every gate of this user, in a terminal of its own.

use std::collections::HashSet;
use std::io;
use std::time::Duration;

use rustix::termios::{QueueSelector, tcflush};

use super::alert::Alert;
use super::{describe, report_silent};
use crate::approval::client::ApprovalsClient;
use crate::approval::{Answer, AnswerKind, Request};
use crate::cli::{Failure, print};
use crate::util::{text, wait};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// So that an answer meant for a request that has just gone doesn't land on the next.
const PAUSE: Duration = Duration::from_secs(1);
/// Past this many bytes, the first line may have left the screen, and so is said again.
const LONG_DESCRIPTION: usize = 600;

pub(super) fn run(client: &ApprovalsClient, alert: &Alert) -> Result<u8, Failure> {
    let _watching = client.watch()?;
    print("watching for requests; Ctrl-C ends this\n")?;
    let mut input = Input::default();
    // With no input left, requests are only shown, to be answered by `approvals allow`.
    let mut shown = HashSet::new();
    // Somebody who is working through a queue needs no alert for each of its requests.
    let mut has_just_answered = false;
    let mut silent: Vec<String> = Vec::new();
    let mut is_cut_off: bool = false;
    loop {
        let listing = client.list();
        match (&listing.problem, is_cut_off) {
            (Some(problem), false) => text::print_notice(problem),
            (None, true) => text::print_notice("the store is back"),
            _ => {}
        }
        is_cut_off = listing.problem.is_some();
        let newly_silent = listing.silent.iter().filter(|it| !silent.contains(it));
        newly_silent.for_each(|it| report_silent(it));
        silent.clone_from(&listing.silent);
        let waiting: Vec<Request> = listing.into_requests();
        shown.retain(|id| waiting.iter().any(|request| request.id == *id));
        match waiting.iter().find(|request| !shown.contains(&request.id)) {
            None => {
                has_just_answered = false;
                std::thread::sleep(POLL_INTERVAL);
            }
            Some(request) => {
                input.discard();
                if !has_just_answered {
                    alert.raise(request)?;
                }
                show(request)?;
                has_just_answered = ask(client, request, &mut input)?;
                // Otherwise a request that still waits, at a gate that was slow, is asked again.
                if input.ended {
                    shown.insert(request.id.clone());
                }
            }
        }
    }
}

fn show(request: &Request) -> Result<(), Failure> {
    let mut text: String = describe(request);
    if text.len() > LONG_DESCRIPTION {
        text += &format!("It asks to {}.\n", request.action);
    }
    text.extend(request.advice().into_iter().map(|line| line + "\n"));
    print(format_args!("\n{text}"))
}

/// Returns whether the person answered.
fn ask(client: &ApprovalsClient, request: &Request, input: &mut Input) -> Result<bool, Failure> {
    while !input.ended {
        print(format_args!("Allow? {}: ", request.choices()))?;
        let line = loop {
            if let Some(line) = input.line(POLL_INTERVAL) {
                break line;
            } else if input.ended {
                return print("\n").map(|()| false);
            } else if !client.may_be_waiting(&request.id) {
                print(format_args!("\n{}\n", gone(client, request)))?;
                std::thread::sleep(PAUSE);
                return Ok(false);
            }
        };
        let is_offered = |it: &Answer| it.upload_limit.is_none() || request.offers_download_only();
        if let Some(answer) = Answer::typed(&line).filter(is_offered) {
            let allow = answer.outcome == AnswerKind::Allow;
            let done = match client.answer_waiting(
                &request.id,
                allow,
                answer.scope,
                answer.upload_limit,
            ) {
                Ok(Some(answered)) => answered.describe(Some(&request.id)),
                Ok(None) => format!("too late: {}", gone(client, request)),
                Err(error) => error.to_string(),
            };
            return print(format_args!("{}\n", text::escape_control(&done))).map(|()| true);
        }
    }
    Ok(false)
}

fn gone(client: &ApprovalsClient, request: &Request) -> String {
    let id = &request.id;
    if client.was_denied(id) {
        format!("it is no longer waiting; for one retry: outgate approvals allow {id}")
    } else {
        "it is no longer waiting".into()
    }
}

#[derive(Default)]
struct Input {
    typed: Vec<u8>,
    ended: bool,
}

impl Input {
    /// What was typed before a prompt showed answers nothing.
    fn discard(&mut self) {
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
        // Bounded, for an input like `yes` that never runs dry.
        for _ in 0..1024 {
            self.typed.clear();
            if !self.read(Duration::ZERO) {
                return;
            }
        }
        self.ended = true;
    }

    fn line(&mut self, timeout: Duration) -> Option<String> {
        if !self.typed.contains(&b'\n') {
            self.read(timeout);
        }
        let end = self.typed.iter().position(|&byte| byte == b'\n')?;
        let line: Vec<_> = self.typed.drain(..=end).collect();
        Some(String::from_utf8_lossy(&line).into_owned())
    }

    /// Whether anything came.
    fn read(&mut self, timeout: Duration) -> bool {
        let (stdin, mut chunk) = (io::stdin(), [0; 1024]);
        if self.ended || wait::readable(&stdin, Some(timeout)) != Ok(true) {
            return false;
        }
        match rustix::io::read(&stdin, &mut chunk) {
            Ok(count @ 1..) if self.typed.len() < 4096 => self.typed.extend(&chunk[..count]),
            _ => self.ended = true,
        }
        !self.ended
    }
}
