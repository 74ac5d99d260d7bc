//! Whether one rule matches one request.

use std::cell::OnceCell;

use super::pattern::{Kind, RequestPattern};
use super::{HttpRequest, Intent, git, method, path};

/// A request, with its path taken apart once for all rules.
pub(super) struct Candidate<'a> {
    pub(super) request: &'a HttpRequest,
    segments: Vec<String>,
    readings: OnceCell<Vec<Vec<String>>>,
}

impl<'a> Candidate<'a> {
    pub(super) fn new(request: &'a HttpRequest) -> Self {
        Self {
            request,
            segments: path::segments(request.path()),
            readings: OnceCell::new(),
        }
    }

    pub(super) fn segments(&self) -> &[String] {
        &self.segments
    }

    pub(super) fn readings(&self) -> &[Vec<String>] {
        (self.readings).get_or_init(|| path::readings(self.request.path()))
    }
}

/// For a rule of an allow list, which must match the path as it is sent.
impl RequestPattern {
    /// Whether it allows the request as `method`, whatever the body says.
    pub(super) fn allows_as(&self, candidate: &Candidate<'_>, method: &str) -> bool {
        // Whoever allows GET means reading.
        let is_disguised = matches!(method, "GET" | "HEAD")
            && self.kind != Kind::AnyMethod
            && (candidate.request.intents()).contains(&Intent::GraphqlMutation);
        self.names_method(method) && !is_disguised && self.allows_path(candidate)
    }

    pub(super) fn allows(&self, candidate: &Candidate<'_>, intent: &Intent) -> bool {
        let names = |name: &str| self.refs.is_empty() || self.names_ref(name);
        let is_of_kind = match (&self.kind, intent) {
            (_, Intent::Override(method)) => return self.allows_as(candidate, method),
            (Kind::GraphqlQuery, Intent::GraphqlQuery)
            | (Kind::GraphqlMutation, Intent::GraphqlMutation) => {
                return self.allows_path(candidate);
            }
            (Kind::GitFetch, Intent::GitFetch)
            | (Kind::GitPush | Kind::GitDelete, Intent::GitPushStart)
            | (Kind::GitPush, Intent::LfsUpload) => true,
            (Kind::GitPush, Intent::GitPush(name)) | (Kind::GitDelete, Intent::GitDelete(name)) => {
                names(name)
            }
            _ => false,
        };
        is_of_kind
            && git::endpoint(&candidate.segments).is_some_and(|(repository, _)| {
                let repository = git::without_suffix(repository);
                self.paths.iter().any(|it| it.matches_strictly(&repository))
            })
    }

    pub(super) fn allows_path(&self, candidate: &Candidate<'_>) -> bool {
        let segments = &candidate.segments;
        if self.paths.iter().any(|it| it.matches_strictly(segments)) {
            return true;
        }
        // A registry takes `@scope%2Fname` and `@scope/name` for one package.
        segments.iter().any(|it| path::is_scoped_package(it)) && {
            let pieces = |it: &String| if path::is_scoped_package(it) { 2 } else { 1 };
            let split = segments.iter().flat_map(|it| it.splitn(pieces(it), '/'));
            let split: Vec<&str> = split.collect();
            self.paths.iter().any(|it| it.matches_strictly(&split))
        }
    }
}

/// For a rule of a deny list, which matches if any origin could read the request that way.
impl RequestPattern {
    pub(super) fn denies(&self, candidate: &Candidate<'_>) -> bool {
        let request = candidate.request;
        let intents = request.intents();
        if self.kind.is_git() {
            // It was read under other rules, which didn't need its refs.
            let is_unread = self.kind != Kind::GitFetch
                && request.method() == "POST"
                && intents.iter().all(Intent::is_override)
                && candidate
                    .segments
                    .last()
                    .is_some_and(|it| it == "git-receive-pack");
            return (is_unread || intents.iter().any(|it| self.denies_git(it)))
                && self.denies_repository(candidate);
        }
        let is_of_kind = |intent: &Intent| match (&self.kind, intent) {
            (Kind::GraphqlQuery, Intent::GraphqlQuery)
            | (Kind::GraphqlMutation, Intent::GraphqlMutation) => true,
            (Kind::Methods(_), Intent::Override(it)) => {
                &**it == method::ANY || self.names_method(it)
            }
            _ => false,
        };
        // It was read under other rules, which didn't need its body.
        let is_unread = self.kind.is_graphql()
            && !request.is_preflight()
            && !intents.iter().any(Intent::is_graphql);
        (self.names_method(request.method()) || is_unread || intents.iter().any(is_of_kind))
            && self.denies_path(candidate)
    }

    pub(super) fn denies_path(&self, candidate: &Candidate<'_>) -> bool {
        let mut readings = candidate.readings().iter();
        readings.any(|reading| self.paths.iter().any(|it| it.matches(reading)))
    }

    fn denies_git(&self, intent: &Intent) -> bool {
        match (&self.kind, intent) {
            (Kind::GitFetch, Intent::GitFetch) => true,
            (Kind::GitPush, Intent::GitPushStart | Intent::LfsUpload) => self.refs.is_empty(),
            // Whoever protects a branch from pushes doesn't want it deleted either.
            (Kind::GitPush, Intent::GitPush(name) | Intent::GitDelete(name))
            | (Kind::GitDelete, Intent::GitDelete(name)) => {
                self.refs.is_empty() || self.names_ref(&path::fold(name))
            }
            _ => false,
        }
    }

    fn denies_repository(&self, candidate: &Candidate<'_>) -> bool {
        let readings = candidate.readings().iter();
        let mut repositories = readings.filter_map(|it| Some(git::endpoint(it)?.0));
        repositories.any(|repository| {
            let matches = |segments: &[&str]| self.paths.iter().any(|it| it.matches(segments));
            let bare = git::without_suffix(repository);
            // git's own server finds `app` under `app/.git` and `app.git/.git` too.
            matches(&bare)
                || (bare.last() == Some(&".git")
                    && matches(&git::without_suffix(&repository[..bare.len() - 1])))
        })
    }
}

impl RequestPattern {
    fn names_method(&self, method: &str) -> bool {
        match &self.kind {
            Kind::AnyMethod => true,
            Kind::Methods(methods) => {
                methods.contains(&method) || (method == "HEAD" && methods.contains(&"GET"))
            }
            _ => false,
        }
    }

    fn names_ref(&self, name: &str) -> bool {
        let segments: Vec<&str> = name.split('/').collect();
        self.refs.iter().any(|it| it.matches(&segments))
    }
}
