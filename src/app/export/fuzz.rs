//! The fuzz target for the collector's header fields.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};

use super::headers;
use crate::fuzz::{Target, lossy};

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[Target("export-headers", fields, &[
    b"Authorization=Bearer%20a, x-team = b=c,", b"a=b%0D%0Ac:d", b"Content-Length=1", b"transfer-encoding=a",
])];

/// Each pair is one field, and none says where the body ends.
fn fields(input: &[u8]) {
    let text = lossy(input);
    if let Some(fields) = headers::parse(&text) {
        let pairs = text.split(',').filter(|it| it.contains('='));
        assert_eq!(fields.len(), pairs.count());
        assert!(!fields.contains_key(CONTENT_LENGTH) && !fields.contains_key(TRANSFER_ENCODING));
    }
}
