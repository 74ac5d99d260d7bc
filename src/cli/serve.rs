//! `outgate serve`: the gate alone.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use std::time::Duration;

use super::Failure;
use super::flags::ConfigFlags;
use crate::app::context::Context;
use crate::app::serve::{self, ConfigSource, Error, Options, Sockets, TokenSource};
use crate::app::server;
use crate::config::{self, Config, Paths};

use crate::sys;
use crate::util::text;

#[derive(clap::Args)]
#[command(
    after_help = "SIGHUP reads the rules, tokens and certificates again, and reopens the log.",
    mut_args = super::flags::hide_if_for_sandbox
)]
pub(crate) struct Args {
    /// The address and port to listen on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: SocketAddr,
    /// The file with a token that clients may send; it is created if it is missing. It can be left
    /// out if the configuration has `clients`
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve /metrics for Prometheus, and /healthz, on this address and port
    #[arg(long, value_name = "ADDR", value_parser = address)]
    metrics: Option<SocketAddr>,
    /// Accept TLS from clients, with this certificate chain in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Sign for inspected hosts with this certificate authority, in PEM; it is created if both
    /// files are missing
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    ca_cert: Option<PathBuf>,
    /// The authority's key, in PEM
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    ca_key: Option<PathBuf>,
    /// How long open connections may go on after SIGTERM
    #[arg(long, value_name = "SECONDS", default_value_t = 8)]
    drain_seconds: u32,
    #[command(flatten)]
    shared: ConfigFlags,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.replacen("localhost:", "127.0.0.1:", 1);
    text.parse()
        .map_err(|_| "give an address and a port, such as 127.0.0.1:3128")
}

pub(crate) fn run(args: Args) -> Result<u8, Failure> {
    sys::fd::set_inherited_cloexec()?;
    let context = super::context::open(Paths::find(None)?, &args.shared, None)?;
    if args.token_file.is_none() && context.config.clients.is_empty() {
        let why = "no client could get in; give --token-file FILE, or configure `clients`";
        return Err(Failure::usage(why));
    }
    let sockets = Sockets {
        proxy: bind(args.listen, "--listen")?,
        metrics: args.metrics.map(|it| bind(it, "--metrics")).transpose()?,
    };
    let address = sockets.proxy.local_addr()?;
    if args.tls_cert.is_none() && !address.ip().to_canonical().is_loopback() {
        text::print_notice(format_args!(
            "warning: {address} is beyond loopback, so tokens cross the network in the clear; \
             add --tls-cert and --tls-key"
        ));
    }
    let options = Options {
        token_file: args.token_file,
        tls: args.tls_cert.zip(args.tls_key),
        authority: args.ca_cert.zip(args.ca_key),
        drain_timeout: Duration::from_secs(args.drain_seconds.into()),
    };
    let served = serve::run(context, sockets, &options, &args.shared);
    served
        .map(|()| 0)
        .map_err(|error| Failure::usage(args.shared.describe(&error)))
}

fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener, Failure> {
    server::bind(address).map_err(|error| {
        Failure::usage(format!(
            "can't listen on {address}: {error}; choose another with {flag}"
        ))
    })
}

impl ConfigSource for ConfigFlags {
    fn load(&self, context: &Context) -> Result<Config, config::Error> {
        self.load(&context.paths)
    }

    fn describe(&self, error: &Error) -> String {
        let name = |TokenSource { client, file }: &TokenSource| {
            format!(
                "{} ({})",
                client.as_deref().unwrap_or("--token-file"),
                file.display()
            )
        };
        match error {
            Error::SharedToken(both) => {
                let [first, second] = both.each_ref().map(name);
                format!(
                    "{first} and {second} have one token; give each a file and a token of its own"
                )
            }
            Error::AgentIsClient(agent) => {
                format!("--agent {agent} is the name of a client too; choose another")
            }
            Error::NoAuthority(host) => format!(
                "a request rule or a secret names {host}, which takes a certificate authority; start \
                 with --ca-cert FILE --ca-key FILE, which are created if they are missing"
            ),
            _ => error.to_string(),
        }
    }
}
