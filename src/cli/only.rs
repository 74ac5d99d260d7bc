//! `run --only`: a layer that leaves some hosts, and allows none.

use std::sync::Arc;

use super::Failure;
use crate::app::context::Context;
use crate::policy::{List, Pattern, Policy, Rule};
use crate::util::text;

const FLAG: &str = "--only";

pub(super) fn apply(patterns: &[String], context: &mut Context) -> Result<(), Failure> {
    if patterns.is_empty() {
        return Ok(());
    }
    let rule = |text: &String| {
        Pattern::parse(text, List::Allow).map(|pattern| Rule {
            pattern,
            origin: FLAG.into(),
            reason: None,
        })
    };
    let rules: Result<Vec<Rule>, _> = patterns.iter().map(rule).collect();
    let rules = rules.map_err(|error| Failure::usage(format!("{FLAG}: {error}")))?;
    context.config.narrowing = Some(Arc::new(Policy::confining_to(rules)));
    Ok(())
}

pub(super) fn hint(host: &str) -> String {
    format!("To include it, add {FLAG} {}", text::quote(host))
}
