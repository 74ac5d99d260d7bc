//! Fuzz targets for the files that roots are read from.

use super::{java, roots};
use crate::fuzz::{Target, lossy};
use crate::util::pem;

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[
    Target("java-store", store, &[include_bytes!("../../../fixtures/authority.der")]),
    Target("roots", bundle, &[
        b"# a\n-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n-----BEGIN PRIVATE KEY-----\n",
        b"-----BEGIN CERTIFICATE-------END a\n-----END ", b"-----BEGIN CERTIFICATE-----END a\n-----END ",
        b"[http]\ncainfo = 'a b' # c\nhttp.cainfo=d",
    ]),
];

/// All that is found is in the store that is written.
fn store(input: &[u8]) {
    let found = java::certificates_in(input);
    let again = java::certificates_in(&java::jks(&found, ""));
    assert!(found.iter().all(|it| again.contains(it)));
}

/// A bundle of the blocks that were found gives the same blocks.
fn bundle(input: &[u8]) {
    let text = lossy(input);
    let blocks: Vec<_> = pem::certificates(&text).collect();
    assert!(pem::certificates(&blocks.concat()).count() <= blocks.len());
    assert!(blocks.iter().all(|it| it.matches("-----END ").count() == 1));
    assert!(roots::values(&text, "cainfo").all(|it| !it.contains('\n')));
}
