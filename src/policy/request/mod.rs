//! HTTP requests, and the rules that judge them.
//!
//! A [`RequestReader`] turns a head, and as much of the body as the rules need, into an
//! [`HttpRequest`]: a method, a path in normal form, and its [`Intent`]s. An allow rule must match
//! the path as it is sent. A deny rule matches if any origin could read the path that way.

mod error;
mod example;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod git;
mod glob;
mod graphql;
mod intent;
mod matching;
mod method;
#[cfg(test)]
mod narrowing_tests;
mod path;
mod pattern;
mod reader;
mod rules;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

pub(crate) use error::MalformedRequest;
pub(crate) use example::RequestExample;
pub(crate) use intent::Intent;
pub(crate) use pattern::RequestPattern;
pub(crate) use reader::RequestReader;
pub(super) use rules::RequestLists;
pub(crate) use rules::RequestRules;

use super::{Destination, List, Protocol};

/// One HTTP request, as far as it is judged. It never holds the query.
#[derive(Clone, Debug)]
pub(crate) struct HttpRequest(Arc<Parts>);

#[derive(Clone, Debug)]
struct Parts {
    destination: Destination,
    protocol: Protocol,
    method: Box<str>,
    path: Box<str>,
    intents: Vec<Intent>,
    /// False if its host had no request rules, so that nothing was checked or put in normal form.
    is_checked: bool,
    /// Whether its host had allowed requests, so that no host rule could allow it.
    needs_own_rule: bool,
    /// How the client of a push wants to hear the result.
    report: Option<git::Report>,
}

impl HttpRequest {
    /// A request as it was stored or recorded.
    pub(crate) fn restore(
        destination: Destination,
        protocol: Protocol,
        method: &str,
        path: &str,
        intents: Vec<Intent>,
    ) -> Result<Self, MalformedRequest> {
        Ok(Self(Arc::new(Parts {
            destination,
            protocol,
            method: method::check(method)?.into(),
            path: path::normalise(path)?.into(),
            intents,
            is_checked: true,
            needs_own_rule: false,
            report: None,
        })))
    }

    pub(crate) fn destination(&self) -> &Destination {
        &self.0.destination
    }

    pub(crate) fn protocol(&self) -> Protocol {
        self.0.protocol
    }

    pub(crate) fn method(&self) -> &str {
        &self.0.method
    }

    pub(crate) fn path(&self) -> &str {
        &self.0.path
    }

    pub(crate) fn intents(&self) -> &[Intent] {
        &self.0.intents
    }

    pub(crate) fn could_be_any_method(&self) -> bool {
        self.intents().contains(&Intent::any_method())
    }

    pub(crate) fn needs_own_rule(&self) -> bool {
        self.0.needs_own_rule
    }

    /// The content type and body of a 200 that has git show `text` as the refusal of a push. git
    /// hides the body of a 403 at that step.
    pub(crate) fn refusal_for_git(&self, text: &str) -> Option<(&'static str, Vec<u8>)> {
        let refs = self.intents().iter().filter_map(Intent::git_ref);
        Some((git::RESULT_TYPE, self.0.report?.refusal(refs, text)))
    }

    /// The narrowest rules that allow it. Empty if every rule would allow much more.
    pub(crate) fn narrowest_rules(&self) -> Vec<RequestPattern> {
        let is_probe = self.intents().contains(&Intent::GitPushStart) && self.method() == "POST";
        let lines = self.lines(|intent| match intent {
            // `git-push` without a branch would allow every branch.
            Intent::GitPushStart | Intent::LfsUpload => Some(self.line(self.method())),
            _ => None,
        });
        let rules = lines.iter().map(|line| parse_allowed(line));
        let rules: Option<Vec<RequestPattern>> = rules.collect();
        rules.filter(|_| !is_probe).unwrap_or_default()
    }

    /// The rules to name to someone who wants it allowed.
    pub(crate) fn suggested_rules(&self) -> Vec<RequestPattern> {
        let lines = self.lines(|intent| match intent {
            Intent::GitPushStart | Intent::LfsUpload => Some(self.git_line("git-push")),
            _ => None,
        });
        lines.iter().filter_map(|it| parse_allowed(it)).collect()
    }

    /// What it does, in the words of rules. `instead` may word an intent differently.
    fn lines(&self, instead: impl Fn(&Intent) -> Option<String>) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        if self.intents().iter().all(Intent::is_override) {
            lines.push(self.line(self.method()));
        }
        let of_kind = |word: &str| {
            let intents = self.intents().iter().filter(|it| it.word() == word);
            let branches = intents.filter_map(Intent::git_ref).map(git::short_name);
            let branches: Vec<&str> = branches.collect();
            (!branches.is_empty())
                .then(|| format!("{} {}", self.git_line(word), branches.join(" ")))
        };
        lines.extend(["git-push", "git-delete"].into_iter().filter_map(of_kind));
        for intent in self.intents() {
            lines.push(match (instead(intent), intent) {
                (Some(line), _) => line,
                (None, Intent::GitPush(_) | Intent::GitDelete(_)) => continue,
                (None, Intent::Override(method)) => self.line(method),
                (None, Intent::GraphqlQuery | Intent::GraphqlMutation) => self.line(intent.word()),
                (None, Intent::GitFetch | Intent::GitPushStart | Intent::LfsUpload) => {
                    self.git_line(intent.word())
                }
            });
        }
        lines
    }

    fn is_preflight(&self) -> bool {
        self.method() == "OPTIONS" && self.intents().is_empty()
    }

    fn line(&self, word: &str) -> String {
        format!("{word} {}{}", self.destination(), literally(self.path()))
    }

    fn git_line(&self, word: &str) -> String {
        let segments: Vec<&str> = self.path().split('/').filter(|it| !it.is_empty()).collect();
        let repository = git::endpoint(&segments).map_or(&segments[..], |it| it.0);
        let repository = literally(&format!("/{}", repository.join("/")));
        // As a rule, `app.git` would name `app`, which isn't where `app.git.git` leads.
        let bare = Some(git::bare(&repository)).filter(|it| git::bare(it) == *it);
        let repository = bare.unwrap_or(&repository);
        format!("{word} {}{repository}", self.destination())
    }
}

/// A path as a rule must spell it, so that nothing in it reads as a wildcard.
fn literally(path: &str) -> String {
    path.replace('*', "%2A").replace("/:", "/%3A")
}

fn parse_allowed(line: &str) -> Option<RequestPattern> {
    RequestPattern::parse(line, List::Allow).ok()
}

/// What it does: `POST example.com:443/a`, or `git-push example.com:443/acme/app main`. Requests
/// that display alike share an answer.
impl fmt::Display for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines(|_| None).join(" and "))
    }
}
