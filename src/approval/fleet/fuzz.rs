//! The fuzz target for the values in a store.

use super::values::{self, Pass, Receipt, SharedAllow, SharedAnswer, StoredRequest};
use crate::approval::inbox::SignedCall;
use crate::approval::store::CachedAnswer;
use crate::fuzz::Target;

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[Target("store-value", value, &[
    include_bytes!("../../../fixtures/store/answer-v1.json"),
    include_bytes!("../../../fixtures/store/answered-v1.json"),
    include_bytes!("../../../fixtures/store/pass-v1.json"),
    include_bytes!("../../../fixtures/store/receipt-v1.json"),
    include_bytes!("../../../fixtures/store/request-v1.json"),
    br#"{"version": 1, "client": "a", "outcome": 0}"#,
])];

/// Only what any JSON reader takes for an allow is one, and an answer is written as it was read.
fn value(input: &[u8]) {
    values::read::<Pass>(input);
    values::read::<Receipt>(input);
    values::read(input).and_then(SharedAllow::of);
    values::read(input).map(SignedCall::into_answer);
    values::read(input).map(|it: StoredRequest| it.denied.is_valid());
    let Some(answer) = values::read::<SharedAnswer>(input) else {
        return;
    };
    let written: String = values::write(&answer);
    let again: Option<SharedAnswer> = values::read(written.as_bytes());
    assert_eq!(again.as_ref().map(values::write), Some(written));
    if let CachedAnswer::Allow { .. } = answer.into() {
        let plain: serde_json::Value = serde_json::from_slice(input).unwrap_or_default();
        assert_eq!(plain["outcome"], "allow");
    }
}
