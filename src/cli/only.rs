//! `run --only`: a layer that leaves some hosts, and allows none.

use std::sync::Arc;

use super::Failure;
use crate::app::context::Context;
use crate::gate::MissingRule;
use crate::policy::{List, Pattern, Policy, Rule};
use crate::util::text;

const FLAG: &str = "--only";

pub(super) fn apply(patterns: &[String], context: &mut Context) -> Result<(), Failure> {
    if patterns.is_empty() {
        return Ok(());
    }
    let parsed = patterns.iter().map(|it| Pattern::parse(it, List::Allow));
    let parsed: Vec<Pattern> = parsed
        .collect::<Result<_, _>>()
        .map_err(|error| Failure::usage(format!("{FLAG}: {error}")))?;
    let rule = |pattern: &Pattern| Rule {
        pattern: pattern.clone(),
        origin: FLAG.into(),
        reason: None,
    };
    let layer = Policy::confining_to(parsed.iter().map(rule).collect());
    context.config.narrowing = Some(Arc::new(layer));
    let otherwise = context.options.rule_hint.clone();
    context.options.rule_hint = Arc::new(move |rule| match rule {
        MissingRule::Destination(it) if !parsed.iter().any(|pattern| pattern.covers(it)) => {
            hint(&it.to_string())
        }
        _ => otherwise(rule),
    });
    Ok(())
}

pub(super) fn hint(host: &str) -> String {
    format!("To include it, add {FLAG} {}", text::quote(host))
}
