//! The flags that every command with a policy takes: the last layer of the configuration.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::compat::pi;
use crate::config::ExtraFiles;
use crate::config::profile::{Placement, Profile};
use crate::config::{
    Argv, Config, DeniedPath, Error, FilePath, Layer, Layers, Paths, PortMapping, Reviewer, Subtree,
};
use crate::policy::{List, Pattern, PatternError};
use crate::util::text;

const MAX_AGENT_CHARS: usize = 128;
/// Headings in the help.
const NETWORK: &str = "Network";
const SANDBOX: &str = "Files and resources";
const RECORDS: &str = "Approvals and the log";

// A doc comment here would replace the description of each command that flattens it.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct ConfigFlags {
    /// Allow a destination: example.com, '*.example.com' or an address, with an optional :PORT
    #[arg(long, value_name = "PATTERN", help_heading = NETWORK)]
    allow: Vec<String>,
    /// Deny a destination, whatever allows it; also takes '*' and '*:PORT'
    #[arg(long, value_name = "PATTERN", help_heading = NETWORK)]
    deny: Vec<String>,
    /// Allow some requests, and ask about that host's others: 'GET example.com/api/**' or 'git-fetch example.com/acme/*'
    #[arg(long, value_name = "RULE", help_heading = NETWORK)]
    allow_request: Vec<String>,
    /// Deny some requests, whatever allows them: 'DELETE example.com/**' or 'git-push example.com/** main'
    #[arg(long, value_name = "RULE", help_heading = NETWORK)]
    deny_request: Vec<String>,
    /// Deny whatever no rule allows, without asking
    #[arg(long, help_heading = NETWORK)]
    strict: bool,
    /// Let allowed names resolve into this private or local range
    #[arg(long, value_name = "CIDR", help_heading = NETWORK)]
    allow_address: Vec<String>,
    /// Let at most SIZE, such as 10MB, be sent to all that PATTERN covers; PATTERN may be '*'
    #[arg(long, value_name = "PATTERN=SIZE", help_heading = NETWORK)]
    upload_limit: Vec<String>,
    /// Allow at most RATE, such as 60/m, of connections and requests to all that PATTERN covers
    #[arg(long, value_name = "PATTERN=RATE", help_heading = NETWORK)]
    rate_limit: Vec<String>,
    /// End the command, with status 124, past memory=SIZE, processes=COUNT or disk=SIZE
    #[arg(long, value_name = "NAME=VALUE", help_heading = SANDBOX)]
    limit: Vec<String>,
    /// Add a named set of rules; `outgate presets` lists them
    #[arg(long, value_name = "NAME", help_heading = NETWORK)]
    preset: Vec<String>,
    /// Read this configuration file too, after the user's and the project's
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// Read pi-sandbox's global and project files too
    #[arg(long)]
    pub(super) pi_sandbox: bool,
    /// Let the command read this path
    #[arg(long, value_name = "PATH", help_heading = SANDBOX)]
    allow_read: Vec<PathBuf>,
    /// Let the command change this path
    #[arg(long, value_name = "PATH", help_heading = SANDBOX)]
    allow_write: Vec<PathBuf>,
    /// Hide this path, or what a glob such as '**/.env' matches, whatever allows it
    #[arg(long, value_name = "PATH", help_heading = SANDBOX)]
    deny_read: Vec<PathBuf>,
    /// Keep this path, or what a glob matches, read-only, whatever allows it
    #[arg(long, value_name = "PATH", help_heading = SANDBOX)]
    deny_write: Vec<PathBuf>,
    /// Give the command a placeholder for this variable, and these hosts its value; `auto` takes
    /// every well-known name, and withholds other credentials
    #[arg(long, value_name = "NAME[@HOST,...]", help_heading = NETWORK)]
    pub(crate) secret: Vec<String>,
    /// Ask this command, split into words as a shell would, about what no rule covers
    #[arg(long, value_name = "COMMAND", help_heading = RECORDS)]
    reviewer: Option<OsString>,
    /// Write the log of decisions here
    #[arg(long, value_name = "FILE", help_heading = RECORDS)]
    audit: Option<PathBuf>,
    /// Label this command's approval requests and log records with a name
    #[arg(long, value_name = "NAME", value_parser = agent_name, help_heading = RECORDS)]
    pub(crate) agent: Option<String>,
    /// Don't report refused destinations on stderr
    #[arg(long, help_heading = RECORDS)]
    pub(crate) quiet: bool,
    /// For the commands that take an agent's profile.
    #[arg(skip)]
    pub(crate) profile: Option<(String, Placement)>,
    /// For the commands that have `--publish`.
    #[arg(skip)]
    pub(crate) publish: Vec<PortMapping>,
    /// For the commands that have `--containers`.
    #[arg(skip)]
    pub(crate) containers: bool,
}

impl ConfigFlags {
    /// Each `--config` after a space, for a shell in any directory.
    pub(super) fn file_arguments(&self, paths: &Paths) -> String {
        let argument = |file: &PathBuf| {
            let file: PathBuf = paths.cwd.join(file);
            format!(" --config {}", text::quote(&file.to_string_lossy()))
        };
        self.config.iter().map(argument).collect()
    }

    /// For a command that takes `--config` and none of the others.
    pub(crate) fn from_files(files: &[PathBuf]) -> Self {
        Self {
            config: files.to_vec(),
            ..Self::default()
        }
    }

    /// Reads every layer, and prints any warnings on stderr.
    pub(crate) fn load(&self, paths: &Paths) -> Result<Config, Error> {
        let config = self.layers(paths)?.resolve(paths);
        config.warnings.iter().for_each(text::print_notice);
        Ok(config)
    }

    /// A file's missing paths get no warning, since files are shared between machines.
    pub(crate) fn warn_of_missing_paths(&self, paths: &Paths) {
        for (name, list) in [
            ("--allow-read", &self.allow_read),
            ("--allow-write", &self.allow_write),
        ] {
            let flag = Layer::labelled(name, paths);
            let named = list.iter().filter_map(|it| Subtree::new(it, &flag).ok());
            for missing in named.filter(|it| matches!(it.path.try_exists(), Ok(false))) {
                let missing = missing.path.display();
                text::print_notice(format_args!(
                    "{name} {missing} has no effect, since it doesn't exist; create it first"
                ));
            }
        }
    }

    /// Merges the files, and then these flags.
    pub(crate) fn layers(&self, paths: &Paths) -> Result<Layers, Error> {
        let named = self.named_files(paths)?;
        let mut extra = if self.pi_sandbox {
            pi::files(paths)
        } else {
            ExtraFiles::default()
        };
        let (profile, placement) = self.profile.clone().unzip();
        extra.profile = profile.map(|it| Profile::find(&it, paths)).transpose()?;
        let layers = Layers::read_with(paths, extra, &named)?;
        let mut layers = self.add_to(layers, &self.secret, paths)?;
        placement.map_or(Ok(()), |it| layers.add_agent(it, paths))?;
        Ok(layers)
    }

    /// As `load`, for a child. Its parent's policy has the other files, and the secrets.
    pub(crate) fn load_for_child(&self, paths: &Paths) -> Result<Config, Error> {
        let layers = Layers::read_named(paths, &self.named_files(paths)?)?;
        let config = self.add_to(layers, &[], paths)?.resolve(paths);
        config.warnings.iter().for_each(text::print_notice);
        Ok(config)
    }

    fn named_files(&self, paths: &Paths) -> Result<Vec<PathBuf>, Error> {
        let flag = Layer::labelled("--config", paths);
        self.config
            .iter()
            .map(|file| Ok(path(file, &flag)?.0))
            .collect()
    }

    fn add_to(
        &self,
        mut layers: Layers,
        secrets: &[String],
        paths: &Paths,
    ) -> Result<Layers, Error> {
        let flag = |name| Layer::labelled(name, paths);
        let settings = &mut layers.settings;
        let files = &mut settings.filesystem;
        for (name, given_paths, list) in [
            ("--allow-read", &self.allow_read, &mut files.allow_read),
            ("--allow-write", &self.allow_write, &mut files.allow_write),
        ] {
            for given in given_paths {
                let path = Subtree::new(given, &flag(name));
                list.add(path.map_err(|why| flag(name).error(why))?, &flag(name));
            }
        }
        for (name, given_paths, list) in [
            ("--deny-read", &self.deny_read, &mut files.deny_read),
            ("--deny-write", &self.deny_write, &mut files.deny_write),
        ] {
            for given in given_paths {
                let path = DeniedPath::new(given, &flag(name));
                list.add(path.map_err(|why| flag(name).error(why))?, &flag(name));
            }
        }
        let network = &mut settings.network;
        reject_ranges(&self.allow).map_err(|why| flag("--allow").error(why))?;
        (network.allowed_domains).extend(&self.allow, &flag("--allow"))?;
        (network.denied_domains).extend(&self.deny, &flag("--deny"))?;
        (network.allowed_requests).extend(&self.allow_request, &flag("--allow-request"))?;
        (network.denied_requests).extend(&self.deny_request, &flag("--deny-request"))?;
        (network.allowed_addresses).extend(&self.allow_address, &flag("--allow-address"))?;
        (network.upload_limits).extend(&self.upload_limit, &flag("--upload-limit"))?;
        (network.rate_limits).extend(&self.rate_limit, &flag("--rate-limit"))?;
        network.presets.extend(&self.preset, &flag("--preset"))?;
        for port in &self.publish {
            network.published.add(*port, &flag("--publish"));
        }
        if self.strict {
            network.strict_allowlist.set(true, &flag("--strict"));
        }
        if self.containers {
            (settings.sandbox.containers).set(true, &flag("--containers"));
        }
        if let Some(line) = &self.reviewer {
            let flag = flag("--reviewer");
            let reviewer = Reviewer::Command(command(line, &flag)?.0);
            settings.approval.reviewer.set(Some(reviewer), &flag);
        }
        if let Some(file) = &self.audit {
            let flag = flag("--audit");
            settings.audit.path.set(Some(path(file, &flag)?), &flag);
        }
        settings.limits.extend(&self.limit, &flag("--limit"))?;
        for secret in secrets {
            settings.secrets.add(secret, &flag("--secret"))?;
        }
        settings.secrets.check()?;
        layers.add_presets(paths)?;
        layers.settings.check_host_ipc()?;
        Ok(layers)
    }
}

/// For `serve`, which has no sandbox. It still takes these flags, so that one list suits `run` too.
pub(super) fn hide_if_for_sandbox(flag: clap::Arg) -> clap::Arg {
    match flag.get_help_heading() {
        Some(SANDBOX) => flag.hide(true),
        _ => flag,
    }
}

/// Makes the path that a flag gave absolute.
pub(crate) fn path(path: &Path, flag: &Layer) -> Result<FilePath, Error> {
    FilePath::new(path, flag).map_err(|message| flag.error(message))
}

fn command(line: &OsStr, flag: &Layer) -> Result<Argv, Error> {
    let words = shlex::bytes::split(line.as_bytes())
        .ok_or_else(|| flag.error("the command ends inside a quote or an escape; close it"))?;
    Argv::new(words.into_iter().map(OsString::from_vec).collect(), flag)
        .map_err(|message| flag.error(message))
}

/// A range needs another flag, which only this layer can name.
fn reject_ranges(patterns: &[String]) -> Result<(), PatternError> {
    for error in patterns
        .iter()
        .filter_map(|it| Pattern::parse(it, List::Allow).err())
    {
        if let Some(range) = error.range {
            return Err(error.with_range_fix(&format!(
                "allow each host, and let names resolve into the range with --allow-address {range}"
            )));
        }
    }
    Ok(())
}

fn agent_name(name: &str) -> Result<String, String> {
    if (1..=MAX_AGENT_CHARS).contains(&name.chars().count()) {
        Ok(name.to_owned())
    } else {
        Err(format!("a name has 1 to {MAX_AGENT_CHARS} characters"))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::config::tests::{Home, assert_says, verdict};

    #[derive(Parser)]
    struct TestCli {
        #[command(flatten)]
        shared: ConfigFlags,
    }

    fn load(home: &Home, flags: &[&str]) -> Result<Config, Error> {
        let line = TestCli::parse_from([&["outgate"], flags].concat());
        line.shared.load(&home.paths)
    }

    #[test]
    fn flags_come_last_and_their_paths_start_from_the_current_directory() {
        let home = Home::new();
        let text = r#"{"network": {"allowedDomains": ["a.test"]}, "audit": {"path": "x"}}"#;
        let file = home.write("app/src/c.json", text);
        let flags = [
            "--audit=log",
            "--reviewer=./review 'a b' ./c",
            "--config=c.json",
            "--allow=b.test",
            "--deny=c.test",
            "--allow-address=10.0.0.0/8",
            "--strict",
        ];
        let config = load(&home, &flags).unwrap();
        let verdicts = ["a", "b", "c", "d"].map(|it| verdict(&config, &format!("{it}.test:1")));
        assert_eq!(verdicts, ["allow", "allow", "deny", "strict"]);
        assert_eq!(config.policy.rules().allowed_addresses.len(), 1);
        assert_eq!(config.files, [file]);
        assert_eq!(config.audit_path, home.paths.cwd.join("log"));
        let argv = vec![
            home.paths.cwd.join("review").into(),
            "a b".into(),
            "./c".into(),
        ];
        assert_eq!(config.approval.reviewer, Some(Reviewer::Command(argv)));
    }

    #[test]
    fn a_bad_workspace_names_its_flag() {
        let missing = Home::new().path.join("nope");
        let failure = crate::cli::Failure::from(Paths::find(Some(&missing)).unwrap_err());
        assert_says(&failure.message, &["--workspace: ", "nope", "exists"]);
    }

    #[test]
    fn a_bad_value_names_its_flag() {
        let home = Home::new();
        for (flag, value, why) in [
            ("--allow", "*.com", "*.com"),
            ("--allow", "10.1.0.0/8", "--allow-address 10.0.0.0/8"),
            ("--allow", "192.168.*.*", "--allow-address 192.168.0.0/16"),
            ("--deny", "", "pattern"),
            ("--allow-address", "10/8", "10/8"),
            ("--reviewer", " ", "empty"),
            ("--reviewer", "a 'b", "quote"),
        ] {
            let error = load(&home, &[flag, value]).unwrap_err();
            assert_says(&error.to_string(), &[&format!("{flag}: "), why]);
        }
    }
}
