//! Fuzz targets for an agent's login and its merged state, which a command may have written.

use serde_json::{Value as Json, json};

use super::{login, merged};
use crate::fuzz::Target;

#[rustfmt::skip]
pub(crate) const TARGETS: &[Target] = &[
    Target("agent-login", tokens, &[
        br#"{"a": {"access": "y", "expires": 2, "scopes": ["b:c"], "scope": "d https://e.test"}}"#,
        br#"{"a": {"access": "!cat k", "url": "f.test"}, "g": [{"command": "h"}]}"#,
    ]),
    Target("agent-state", state, &[br#"[{"a": 1, "b": {"c": 2}}, {"b": {"c": 3}, "d": 4}, {"a": [], "b": {}}]"#]),
];

/// What reaches the host keeps the login that was there, and has none of the characters that make an
/// agent run or expand a value.
fn tokens(input: &[u8]) {
    if login::has_only_new_tokens(Some(br#"{"a": {"access": "x"}}"#), input) {
        let new: Json = serde_json::from_slice(input).unwrap_or_default();
        assert!(new["a"].is_object());
        assert!(!new.to_string().contains(['!', '$', '`', '|', '&', '\\']));
    }
}

/// Where only one side has changed, the result is that side's.
fn state(input: &[u8]) {
    let Ok([own, base, host]) = serde_json::from_slice::<[Json; 3]>(input) else {
        return;
    };
    let merge = |mut own: Json, base: &Json, host: &Json| {
        merged::merge(&mut own, base, host);
        own
    };
    assert_eq!(merge(base.clone(), &base, &host), host);
    let apart = merge(
        json!({"a": own, "b": base}),
        &json!({"a": base, "b": base}),
        &json!({"a": base, "b": host}),
    );
    assert_eq!(apart, json!({"a": own, "b": host}));
    merge(own, &base, &host);
}
