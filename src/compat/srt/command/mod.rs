//! `outgate srt`: the command line of Anthropic's sandbox-runtime, and its settings file.

mod arguments;
mod control;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod variables;

use std::io;

pub(crate) use arguments::{Parsed, parse};

use crate::app::context::{Context, Options};
use crate::app::run::{self, Invocation, Isolation, Launch, LaunchControls, Outcome, Run};
use crate::app::server;
use crate::compat::srt::Settings;
use crate::config::{self, Administrator, Paths};
use crate::net::Routes;
use crate::sandbox::planner::Stubs;
use crate::sandbox::{CommandSpec, Deadline, Exit};
use crate::terminal::Terminal;
use crate::util::{notice, text};
use arguments::Arguments;
use control::RuleUpdates;

/// srt's status for every error of its own.
pub(crate) const FAILURE: u8 = 1;
const MAX_REPORTED_PATHS: usize = 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Server(#[from] server::StartError),
    #[error(transparent)]
    Run(#[from] run::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Runs the command under srt's settings.
pub(crate) fn run(arguments: Arguments) -> Result<Outcome, Error> {
    run::seal_inherited_fds()?;
    let updates = arguments.control_fd.map(RuleUpdates::open).transpose()?;
    let paths = Paths::find(None)?;
    let settings = Settings::load(arguments.settings.as_deref(), &paths)?;
    let mut config = settings.config(&paths)?;
    config.administer(Administrator::find(&paths.dirs.home, &paths.workspace)?);
    config.warnings.iter().for_each(text::print_notice);
    let _stubs = Stubs::hold(&paths, &mut config)?;
    let deny_write_matches = config.sandbox.deny_write.clone();
    let variable = |name: &str| {
        settings
            .parent_proxy(name)
            .or_else(|| std::env::var(name).ok())
    };
    let routes = Routes::new(None, variable).map_err(io::Error::other)?;
    let argv = Invocation::shell(arguments.script).argv;
    let file = settings.path.display().to_string();
    let options = Options {
        argv: Some(argv.clone()),
        agent: None,
        quiet: false,
        rule_hint: std::sync::Arc::new(move |rule| {
            format!("To allow it, add \"{rule}\" to network.allowedDomains in {file}")
        }),
        // Scripts look for srt's phrase.
        rule_denial_note: Some("Connection blocked by network allowlist."),
        retry_arguments: Default::default(),
    };
    let mut context = Context::open(paths, config, routes, options)?;
    let terminal = Terminal::find()?;

    let result = Run::scope(&mut context, Isolation::Sandbox, async |run, signals| {
        let mut environment = run.environment(std::env::vars_os())?;
        variables::add(&mut environment, &settings);
        let launch = Launch::new(CommandSpec::new(argv, environment, &run.context.paths.cwd))?;
        let control_failure = updates.map(|it| it.apply(run)).transpose()?;
        let mut controls = LaunchControls {
            terminal: terminal.as_ref(),
            signals,
            deadline: Deadline::after(None),
        };
        tokio::select! {
            outcome = launch.run(run.backend.init(), &mut controls) => Ok(outcome?),
            Some(message) = async { control_failure?.await.ok() } => {
                Ok(Exit::Failed { status: FAILURE, message }.into())
            }
        }
    });
    for path in settings
        .deny_write_matches()
        .iter()
        .filter(|it| !deny_write_matches.contains(it))
        .take(MAX_REPORTED_PATHS)
    {
        let path = path.display();
        notice::post(format_args!(
            "{path} is new, and matches filesystem.denyWrite; check it"
        ));
    }
    Ok(result?)
}
