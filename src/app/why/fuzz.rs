//! The fuzz target for a command's questions.

use super::Question;
use super::question::MAX_SUBJECT_BYTES;
use crate::fuzz::{Target, lossy};

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[Target("why-question", question, &[
    b"path=%2Fa%20b/./%ff", b"destination=%5B::1%5D:80", b"refusals=",
    b"request=GET%20http://me@a.test/b?c", b"request=git-push%20a.test:1/b%20c%20refs/tags/d",
])];

/// What is parsed can be asked again, and means the same.
fn question(input: &[u8]) {
    if let Some(question) = Question::parse(&lossy(input)) {
        match question.to_query() {
            Some(query) => assert_eq!(Question::parse(&query), Some(question)),
            // Spelled in full, a long list of branches passes the limit.
            None => assert!(input.len() > MAX_SUBJECT_BYTES / 16),
        }
    }
}
