//! The fuzz target for the collector's header fields.

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};

use super::headers;
use crate::fuzz::{Target, lossy};

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[Target("export-headers", fields, &[
    b"Authorization=Bearer%20a, x-team = b=c,", b"a=b%0D%0Ac:d", b"Content-Length=1", b"transfer-encoding=a",
])];

/// No field ends its line early, or says where the body ends.
fn fields(input: &[u8]) {
    for (name, value) in &headers::parse(&lossy(input)).unwrap_or_default() {
        assert!(name != CONTENT_LENGTH && name != TRANSFER_ENCODING);
        assert!(!value.as_bytes().iter().any(|it| b"\r\n\0".contains(it)));
    }
}
