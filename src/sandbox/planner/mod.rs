//! Builds a [`Plan`] from the configuration and the host's files.
//!
//! The builder inspects only listed and well-known paths. It walks a tree only for globs, and
//! changes nothing; only `stubs` does, for srt. A later rule overrides an earlier one, so the order
//! is the policy: make the home and temporary directories scratch, allow the workspace, toolchains
//! and listed paths, hide the credentials under those, add tools' configuration and caches, and
//! last protect and hide, which nothing undoes.
//!
//! An earlier command may have planted symlinks wherever it could write. So an allow never follows
//! a symlink in a writable directory (`resolve_trusted`), while a denial follows every symlink and
//! pins it (`resolve_and_pin`).

pub(super) mod agent;
mod aliases;
mod allows;
mod browsers;
mod caches;
mod denials;
mod devices;
pub(crate) mod files;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod git;
pub(super) mod git_config;
pub(crate) mod globs;
mod known_paths;
mod protected;
mod python;
mod scrub;
mod secrets;
mod signing;
mod srt;
mod ssh;
mod stubs;
mod tools;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[cfg(target_os = "linux")]
pub(super) use aliases::MountTable;
pub(super) use caches::REASON as CACHE_REASON;
pub(crate) use files::{ResolvedPath, existing};
pub(crate) use known_paths::credentials;
pub(crate) use stubs::Stubs;

use super::plan::Allowances;
use super::ports::Ports;
use super::{Access, Plan};
use crate::config::{Config, Paths, SandboxConfig};
use crate::util::dirs;

/// A plan under construction.
pub(crate) struct PlanBuilder<'a> {
    paths: &'a Paths,
    /// `HOME`, and the account's own home directory if that is another.
    homes: Vec<PathBuf>,
    plan: Plan,
    mounts: aliases::MountTable,
    /// Every path that is to be hidden, even if a rule above it has done that already.
    hidden: Vec<PathBuf>,
    /// Hidden targets that a command could have chosen, each with the tool's path that leads there.
    left_out: BTreeMap<PathBuf, PathBuf>,
    /// The files that may get a copy with placeholders in it.
    maskable: Vec<secrets::Maskable>,
    /// Warnings for the user, one line each.
    notices: Vec<String>,
}

impl<'a> PlanBuilder<'a> {
    pub(crate) fn new(paths: &'a Paths, config: &Config) -> Self {
        let mut builder = Self {
            paths,
            homes: homes(paths),
            plan: Plan::default(),
            mounts: aliases::MountTable::read(),
            hidden: Vec::new(),
            left_out: BTreeMap::new(),
            maskable: Vec::new(),
            notices: Vec::new(),
        };
        let settings = &config.sandbox;
        builder.plan.allowances = Allowances {
            sockets: Vec::new(),
            all_sockets: settings.all_unix_sockets,
            nested_sandboxes: settings.nested_sandboxes || settings.containers,
            containers: settings.containers,
            host_proc: settings.host_proc,
            local_binding: settings.local_binding,
            certificate_checks: settings.certificate_checks,
            blocked_sockets: vec![ResolvedPath::of(&paths.dirs.state).real],
        };
        let sockets = match &settings.open {
            Some(open) => builder.add_srt_rules(settings, open),
            None => builder.add_workspace_rules(settings),
        };
        if let Some(agent) = &config.agent {
            builder.add_agent(agent);
        }
        builder.protect_own_files(config);
        for path in &settings.deny_write {
            builder.deny_write(path);
        }
        if settings.open.is_some() {
            builder.allow_new_repository();
        }
        for path in builder.without_own_mounts(&settings.deny_read) {
            builder.hide(path, "in filesystem.denyRead");
            builder.plan.hidden_names.push(path.clone());
        }
        builder.add_globs(settings);
        for client in config.clients.values() {
            builder.hide(&client.token_file, "a client's token");
        }
        for file in &config.store_password_files {
            builder.hide(file, "the store's password");
        }
        for key in &config.signing_key_files {
            builder.hide(key, "the audit log's signing key");
        }
        builder.hide(&paths.dirs.state, "outgate's own state");
        builder.hide_secret_sources(&config.secrets);
        builder.cover_aliases();
        if settings.open.is_none() {
            builder.report_overridden_allows(config);
        }
        if let (Access::Hidden, reason) = builder.plan.explain(&paths.cwd) {
            let cwd = paths.cwd.display();
            let notice = format!("the current directory, {cwd}, is hidden, since it is {reason}");
            builder.notices.push(notice);
            // srt still runs the command, so it gets an empty directory to start in.
            if settings.open.is_some() {
                builder.plan.set(&paths.cwd, Access::Hidden, reason);
            }
        }
        // Under srt a rule forwards no host port, so the command's own server may listen on it.
        if settings.open.is_none() {
            builder.plan.ports = Ports::new(&config.policy, &settings.published);
        }
        builder.plan.cwd.clone_from(&paths.cwd);
        builder.plan.allowances.sockets = sockets;
        builder
    }

    /// Adds the rules of outgate's own file model. Returns the allowed Unix sockets.
    fn add_workspace_rules(&mut self, settings: &SandboxConfig) -> Vec<PathBuf> {
        self.plan.is_supervised = true;
        self.add_scratch_dirs();
        self.hide_scratch_aliases();
        let mut explicit = self.allow_workspace_and_writes(&settings.allow_write);
        let roots = explicit.clone();
        let repository = self.allow_git_dir();
        let prefixes = self.show_toolchains();
        for path in &settings.allow_read {
            explicit.extend(self.allow_path(
                path,
                Access::Read,
                "in filesystem.additionalAllowRead",
            ));
        }
        self.show_pythons(prefixes);
        let sockets = self.allow_sockets(settings);
        explicit.extend(sockets.iter().cloned());
        self.hide_credentials(&explicit);
        let user_git_config = self.show_config_files(&explicit);
        self.plan.has_ssh_command = user_git_config.iter().any(|it| it.key == "core.sshcommand");
        self.show_ssh(
            Some(&explicit),
            settings.all_unix_sockets || !sockets.is_empty(),
        );
        self.show_signing_keys(
            &user_git_config,
            settings.all_unix_sockets || !sockets.is_empty(),
        );
        self.add_caches(settings.tool_caches, repository.as_deref());
        self.report_left_out();

        self.protect_names(&roots);
        self.protect_repository(&user_git_config, &roots);
        sockets
    }

    /// Returns the plan and the warnings for the user.
    pub(crate) fn finish(mut self) -> (Plan, Vec<String>) {
        // Only Linux can mount one directory in place of another.
        if cfg!(target_os = "linux") && self.plan.is_supervised {
            self.plan.settle_held();
            self.plan.homes = self
                .homes
                .iter()
                .filter_map(|it| it.canonicalize().ok())
                .collect();
        }
        (self.plan, self.notices)
    }

    /// Whether the command can change what `path` resolves to, or create it if it is missing.
    pub(crate) fn is_writable(&self, path: &Path) -> bool {
        self.plan.can_write(&ResolvedPath::of(path))
    }

    /// Replaces the home, temporary and runtime directories with empty ones.
    fn add_scratch_dirs(&mut self) {
        // It exists even when cron, sudo or `env -i` has dropped `XDG_RUNTIME_DIR`.
        let runtime = format!("/run/user/{}", rustix::process::getuid().as_raw());
        let temporary = ["TMPDIR", "XDG_RUNTIME_DIR"]
            .into_iter()
            .filter_map(dirs::variable)
            .chain([runtime.into()])
            .map(|it| (it, "the host's temporary or runtime files"));
        let homes = self
            .homes
            .iter()
            .map(|it| (it.clone(), "in the home directory"));
        let scratch: Vec<_> = [("/tmp".into(), "the host's /tmp")]
            .into_iter()
            .chain(temporary)
            .chain(homes)
            .collect();
        for (dir, reason) in scratch {
            let Ok(real) = dir.canonicalize() else {
                continue;
            };
            let in_workspace =
                real.starts_with(&self.paths.workspace) && !self.paths.workspace_is_too_wide();
            let is_system = ["/usr/bin", "/etc", "/dev", "/proc"]
                .iter()
                .any(|it| Path::new(it).starts_with(&real));
            if real.is_dir() && !is_system && (!in_workspace || real == Path::new("/tmp")) {
                self.plan.set(&real, Access::Scratch, reason);
            }
        }
    }
}

pub(crate) fn is_proc_or_dev(path: &Path) -> bool {
    path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm"))
}

fn homes(paths: &Paths) -> Vec<PathBuf> {
    let uid = rustix::process::getuid().as_raw();
    // A service account's home may be a system directory, which must stay visible.
    let account = dirs::account_home().and_then(|it| it.canonicalize().ok());
    let account = account
        .filter(|it| *it != paths.dirs.home && it.metadata().is_ok_and(|it| it.uid() == uid));
    [paths.dirs.home.clone()]
        .into_iter()
        .chain(account)
        .collect()
}
