//! Turns the flags of a command that starts a gate into a [`Context`].

use std::ffi::OsString;
use std::sync::Arc;

use super::Failure;
use super::flags::ConfigFlags;
use crate::app::context::{Context, Options};
use crate::app::server::StartError;
use crate::audit;
use crate::config::{Config, Paths};
use crate::gate::MissingRule;
use crate::net::Routes;
use crate::policy::RequestPattern;
use crate::util::text;

/// Loads the configuration, and opens the log. `argv` is the gate's one command, if it has one.
pub(super) fn open(
    paths: Paths,
    flags: &ConfigFlags,
    argv: Option<&[OsString]>,
) -> Result<Context, Failure> {
    let config = flags.load(&paths)?;
    open_with(paths, config, flags, argv)
}

/// As [`open`], with the configuration that `flags` gave.
pub(super) fn open_with(
    paths: Paths,
    config: Config,
    flags: &ConfigFlags,
    argv: Option<&[OsString]>,
) -> Result<Context, Failure> {
    if !flags.quiet {
        flags.warn_of_missing_paths(&paths);
    }
    let variable = |name: &str| std::env::var_os(name).map(|it| it.to_string_lossy().into());
    let routes = Routes::new(config.upstream.as_ref(), variable).map_err(Failure::usage)?;
    let options = Options {
        argv: argv.map(<[_]>::to_vec),
        agent: flags.agent.clone(),
        quiet: flags.quiet,
        rule_hint: Arc::new(|rule| match rule {
            MissingRule::Destination(it) => {
                format!("To allow it: --allow {}", text::quote(&it.to_string()))
            }
            MissingRule::Inclusion(it) => super::only::hint(&it.to_string()),
            MissingRule::Requests(rules) => {
                let flag = |it: &RequestPattern| {
                    format!(" --allow-request {}", text::quote(&it.to_string()))
                };
                format!("To allow it:{}", String::from_iter(rules.iter().map(flag)))
            }
            MissingRule::Address(it) => format!("To allow it: --allow-address {it}"),
            MissingRule::Range(it) => format!("To allow it: --allow-address {it}"),
        }),
        rule_denial_note: None,
        // The clients of `serve` may be on other machines, so they are told no paths.
        retry_arguments: match (&config.store, argv) {
            (Some(_), Some(_)) => flags.file_arguments(&paths).into(),
            _ => Arc::default(),
        },
    };
    Context::open(paths, config, routes, options).map_err(|error| match error {
        StartError::Audit(audit::Error::Open { .. } | audit::Error::Write { .. }) => {
            Failure::usage(format!("{error} with --audit"))
        }
        StartError::Audit(_) | StartError::Export(_) => Failure::usage(error),
        StartError::Runtime(_) => error.into(),
    })
}

/// Warns if a sandbox would get no writable workspace.
pub(super) fn check_workspace(context: &Context) {
    if context.paths.workspace_is_too_wide() && !context.options.quiet {
        text::print_notice(format_args!(
            "{} is too wide to be the workspace, so the command gets none to write in; \
             run it in a project's directory, or pass --workspace",
            context.paths.workspace.display()
        ));
    }
}
