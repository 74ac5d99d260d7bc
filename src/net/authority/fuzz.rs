//! The fuzz target for a lasting authority's certificate.

use crate::fuzz::Target;

pub(crate) const TARGETS: &[Target] = &[Target(
    "authority",
    |input| drop(super::x509::issuer_params(input)),
    &[
        include_bytes!("../../../fixtures/authority.der"),
        b"\x30\x0a\x30\x88\xff\xff\xff\xff\xff\xff\xff\xf6",
    ],
)];
