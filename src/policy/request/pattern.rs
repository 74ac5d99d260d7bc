//! The text of a request rule, and what to tell someone who wrote it wrongly.

use std::fmt;

use super::error::PathError;
use super::glob::Glob;
use super::{git, method, path};
use crate::policy::{Destination, List, Pattern};
use crate::util::text;

/// The ports of a rule that names none.
const WEB_PORTS: [u16; 2] = [80, 443];
const EXAMPLE: &str = "GET example.com/api/**";
const WORDS: [(&str, Kind); 5] = [
    ("git-fetch", Kind::GitFetch),
    ("git-push", Kind::GitPush),
    ("git-delete", Kind::GitDelete),
    ("graphql-query", Kind::GraphqlQuery),
    ("graphql-mutation", Kind::GraphqlMutation),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    AnyMethod,
    /// In the order of `method::KNOWN`.
    Methods(Vec<&'static str>),
    GitFetch,
    GitPush,
    GitDelete,
    GraphqlQuery,
    GraphqlMutation,
}

impl Kind {
    pub(super) fn is_git(&self) -> bool {
        matches!(self, Self::GitFetch | Self::GitPush | Self::GitDelete)
    }

    pub(super) fn is_graphql(&self) -> bool {
        matches!(self, Self::GraphqlQuery | Self::GraphqlMutation)
    }
}

/// Some requests: `GET example.com/a/**`, or `git-push example.com/acme/app agent/*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RequestPattern {
    /// The canonical spelling.
    text: Box<str>,
    pub(super) kind: Kind,
    hosts: Pattern,
    /// Any may match. For a deny list these have their case folded.
    pub(super) paths: Vec<Glob>,
    /// Full names, folded likewise. Empty for every ref.
    pub(super) refs: Vec<Glob>,
}

/// A request rule that can't be used, with the one that was probably meant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("\"{shown}\" is not a valid request rule: {advice}")]
pub(crate) struct RequestPatternError {
    shown: String,
    advice: String,
}

/// What is wrong, and the text with that put right, if it can be.
struct Fault(String, Option<String>);

impl RequestPattern {
    pub(crate) fn parse(input: &str, list: List) -> Result<Self, RequestPatternError> {
        Self::read(input, list).map_err(|Fault(problem, mut guess)| {
            // A guess may have further faults, each with a guess of its own.
            let mut meant: Option<Self> = None;
            for _ in 0..8 {
                match guess.take().map(|it| Self::read(&it, list)) {
                    Some(Ok(pattern)) => meant = Some(pattern),
                    Some(Err(fault)) => guess = fault.1,
                    None => break,
                }
            }
            let advice = match meant {
                Some(meant) => format!("{problem}; write \"{meant}\""),
                None if problem.contains("; ") => problem,
                None => format!("{problem}; write a rule such as \"{EXAMPLE}\""),
            };
            RequestPatternError {
                shown: text::truncate(input, 300),
                advice: text::truncate(&advice, 1000),
            }
        })
    }

    /// Its hosts. Without a port it covers 80 and 443, unlike a pattern in a list of domains.
    pub(crate) fn hosts(&self) -> &Pattern {
        &self.hosts
    }

    pub(super) fn names(&self, destination: &Destination) -> bool {
        (self.hosts.port.is_some() || WEB_PORTS.contains(&destination.port()))
            && self.hosts.covers(destination)
    }

    fn read(input: &str, list: List) -> Result<Self, Fault> {
        let words: Vec<&str> = input.split_whitespace().collect();
        let (first, target, branches) = split(&words)?;
        let with =
            |first: &str, target: &str| Some([&[first, target], branches].concat().join(" "));
        let kind = kind(first).map_err(|Fault(problem, guess)| {
            Fault(problem, guess.and_then(|first| with(&first, target)))
        })?;
        let in_target = |Fault(problem, guess): Fault| {
            Fault(problem, guess.and_then(|target| with(first, &target)))
        };
        let (hosts, path) = read_target(target, &kind, list).map_err(in_target)?;
        if !branches.is_empty() && !matches!(kind, Kind::GitPush | Kind::GitDelete) {
            let problem = "only git-push and git-delete take more after the path (a space is %20)";
            return Err(Fault(problem.into(), Some(format!("{first} {target}"))));
        }
        let refs = read_refs(branches).map_err(|Fault(problem, guess)| {
            Fault(problem, guess.map(|it| format!("{first} {target} {it}")))
        })?;

        let word = match &kind {
            Kind::Methods(methods) => methods.join(","),
            _ => first.to_ascii_lowercase(),
        };
        let mut text = format!("{word} {hosts}{path}");
        text.extend(refs.iter().flat_map(|it| [" ", git::short_name(it)]));
        let cased = |it: &str| match list {
            List::Allow => it.to_owned(),
            List::Deny => path::fold(it),
        };
        let mut spellings = vec![path.clone()];
        if list == List::Deny && path.contains("%2F") {
            spellings.push(path.replace("%2F", "/"));
        }
        if list == List::Deny && kind.is_git() {
            // A request is folded before it loses its `.git`, so a rule's `.Git` must go too.
            for spelling in spellings.clone() {
                let bare = std::iter::successors(Some(spelling.as_str()), |it| without_git(it));
                spellings.extend(bare.skip(1).take(2).map(str::to_owned));
            }
        }
        let glob = |it: &String| Glob::new(it, |piece| cased(&path::decode(piece)));
        Ok(Self {
            text: text.into(),
            kind,
            hosts,
            paths: spellings.iter().map(glob).collect(),
            refs: refs.iter().map(|it| Glob::new(it, cased)).collect(),
        })
    }
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The first word, the host with its path, and the rest.
fn split<'a>(words: &'a [&'a str]) -> Result<(&'a str, &'a str, &'a [&'a str]), Fault> {
    let is_target = |it: &&str| it.contains(['/', '.', ':']);
    match words {
        [] => Err(Fault("it is empty".into(), None)),
        [only] if is_target(only) => Err(Fault(
            "it must start with a method, or * for any".into(),
            Some(format!("GET {only}")),
        )),
        [_] => Err(Fault("it has no host and path".into(), None)),
        [first, second, rest @ ..] if is_target(first) => Err(Fault(
            "the method comes first".into(),
            Some([&[*second, *first], rest].concat().join(" ")),
        )),
        [first, second, rest @ ..] if !is_target(second) && rest.iter().any(is_target) => {
            let (problem, joint) = match first.to_ascii_lowercase().as_str() {
                "git" | "graphql" => ("its first word has a hyphen", "-"),
                _ => ("methods are joined by commas, with no space", ","),
            };
            let (first, second) = (first.trim_matches(','), second.trim_matches(','));
            let guess = format!("{first}{joint}{second} {}", rest.join(" "));
            Err(Fault(problem.into(), Some(guess)))
        }
        [first, host, path, rest @ ..] if !host.contains('/') && path.starts_with('/') => {
            Err(Fault(
                "no space comes between the host and the path".into(),
                Some(format!("{first} {host}{path} {}", rest.join(" "))),
            ))
        }
        [first, target, rest @ ..] => Ok((first, target, rest)),
    }
}

fn kind(word: &str) -> Result<Kind, Fault> {
    if word == method::ANY {
        return Ok(Kind::AnyMethod);
    }
    if let Some((_, kind)) = WORDS.iter().find(|it| it.0.eq_ignore_ascii_case(word)) {
        return Ok(kind.clone());
    }
    let word = word.to_ascii_uppercase();
    let given: Vec<&str> = word.split(',').collect();
    let Some(unknown) = given.iter().find(|it| !method::KNOWN.contains(it)) else {
        let known = method::KNOWN.into_iter();
        return Ok(Kind::Methods(
            known.filter(|it| given.contains(it)).collect(),
        ));
    };
    let problem = match WORDS.iter().any(|it| it.0.eq_ignore_ascii_case(unknown)) {
        true => "each kind of git or GraphQL request needs a rule of its own".into(),
        false => format!("\"{}\" is not a method", text::truncate(unknown, 40)),
    };
    let parts = word.split([',', '|', '+']).filter(|it| !it.is_empty());
    let guess: Option<Vec<&str>> = parts.take(method::KNOWN.len()).map(nearest).collect();
    let guess = guess.map(
        |words| match words.iter().find(|it| !method::KNOWN.contains(it)) {
            Some(alone) => (*alone).to_owned(),
            None => words.join(","),
        },
    );
    Err(Fault(problem, guess))
}

/// The method or first word that `word`, which is in capitals, was probably meant to be.
fn nearest(word: &str) -> Option<&'static str> {
    match word {
        "*" | "ANY" | "ALL" | "**" => return Some(method::ANY),
        "GIT" | "GIT-CLONE" | "GIT-PULL" | "CLONE" | "FETCH" => return Some("git-fetch"),
        "PUSH" => return Some("git-push"),
        "GRAPHQL" => return Some("graphql-query"),
        _ if word.len() > 40 => return None,
        _ => {}
    }
    let known = method::KNOWN.into_iter().chain(WORDS.map(|it| it.0));
    let distance = |it: &str| strsim::osa_distance(word, &it.to_ascii_uppercase());
    known
        .min_by_key(|it| distance(it))
        .filter(|it| distance(it) <= 2)
}

/// The hosts, and the path in normal form.
fn read_target(target: &str, kind: &Kind, list: List) -> Result<(Pattern, String), Fault> {
    let fault = |problem: &str, guess: String| Err(Fault(problem.into(), Some(guess)));
    if let Some((_, rest)) = target.split_once("://").filter(|it| !it.0.contains('/')) {
        return fault("a rule has no scheme", rest.into());
    }
    if let Some((before, _)) = target.split_once(['?', '#']) {
        return fault("a rule can't name a query or a fragment", before.into());
    }
    let (authority, path) = target.split_at(target.find('/').unwrap_or(target.len()));
    if let Some((_, host)) = authority.rsplit_once('@') {
        // git's own `git@host:owner/name`.
        let host = match Pattern::parse(host, list) {
            Ok(_) => host.into(),
            Err(_) => host.replacen(':', "/", 1),
        };
        return fault("a rule has no user", format!("{host}{path}"));
    }
    if authority.is_empty() {
        return Err(Fault("it has no host before the path".into(), None));
    }
    let hosts = Pattern::parse(authority, list).map_err(|error| Fault(error.to_string(), None))?;
    if path.is_empty() {
        let path = if kind.is_graphql() { "graphql" } else { "**" };
        return fault("it has no path", format!("{authority}/{path}"));
    }
    let is_named = |it: &str| it.starts_with(':') || (it.starts_with('{') && it.ends_with('}'));
    if path.split('/').any(is_named) {
        let segments = path
            .split('/')
            .map(|it| if is_named(it) { "*" } else { it });
        let path = segments.collect::<Vec<&str>>().join("/");
        return fault("any one segment is written *", format!("{authority}{path}"));
    }
    let mut path = path::normalise(path).map_err(|error| {
        let guess = match error {
            PathError::DoubledSlash => Some(target.replace("//", "/")),
            PathError::Backslash => Some(target.replace('\\', "/")),
            _ => None,
        };
        let problem = format!("its path {error}");
        match (problem.split_once("; "), &guess) {
            (Some((cause, _)), Some(_)) => Fault(cause.into(), guess),
            _ => Fault(problem, None),
        }
    })?;
    if let Some(guess) = with_whole_globstars(&path) {
        return fault(GLOBSTAR, format!("{authority}{guess}"));
    }
    if kind.is_git() {
        let repository = path.trim_end_matches('/');
        let bare = git::bare(repository);
        if bare.is_empty() {
            return fault("it names no repository", format!("{authority}/**"));
        }
        if git::bare(bare) != bare || (bare != repository && bare.ends_with('.')) {
            let guess = format!("{authority}{bare}");
            return fault("a repository goes without .git", guess);
        }
        path = bare.to_owned();
    }
    Ok((hosts, path))
}

/// What comes before a last `.git` or `/.git`, in any case.
fn without_git(repository: &str) -> Option<&str> {
    let (rest, suffix) = repository.rsplit_once('.')?;
    (path::fold(&path::decode(suffix)) == "git").then(|| rest.trim_end_matches('/'))
}

const GLOBSTAR: &str = "** stands only for whole segments";

/// What was meant, if `**` is part of a segment.
fn with_whole_globstars(text: &str) -> Option<String> {
    let is_odd = |it: &str| it != "**" && it.contains("**");
    let mend = |it: &str| match (it.strip_suffix("**"), it.strip_prefix("**")) {
        _ if !is_odd(it) => it.to_owned(),
        _ if it.bytes().all(|byte| byte == b'*') => "**".to_owned(),
        (Some(start), _) => format!("{start}/**"),
        (_, Some(end)) => format!("**/*{end}"),
        _ => it.replace("**", "*"),
    };
    (text.split('/').any(is_odd)).then(|| Vec::from_iter(text.split('/').map(mend)).join("/"))
}

/// Full names, sorted.
fn read_refs(branches: &[&str]) -> Result<Vec<String>, Fault> {
    let all = branches.join(" ");
    let mut refs: Vec<String> = Vec::new();
    for branch in branches {
        // A ref may hold a comma, but a deny rule for `main,dev` would silently deny neither.
        if branch.contains(',') {
            let problem = "branches are separated by spaces";
            return Err(Fault(problem.into(), Some(all.replace(',', " "))));
        }
        if let Some(guess) = with_whole_globstars(branch) {
            return Err(Fault(GLOBSTAR.into(), Some(all.replace(branch, &guess))));
        }
        let full = git::full_name(branch);
        if !git::is_ref(&full.replace('*', "x")) {
            let shown = text::truncate(branch, 80);
            let problem =
                format!("\"{shown}\" is not a branch; write a name such as main or agent/*");
            return Err(Fault(problem, None));
        }
        refs.push(full);
    }
    refs.sort_unstable();
    refs.dedup();
    Ok(refs)
}
