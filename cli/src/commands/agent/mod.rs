//! The agent, the credentials that admit it and other clients to a fleet, and what any long-running command needs.

mod config;
mod credentials;
pub mod daemon;
mod remote;
mod service;

pub use config::with_config;
pub use remote::RemoteArgs;
pub use service::{log_to_stderr, termination};

use crate::failure::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Run this node's daemon, which probes when the node is idle and reports to a coordinator
    Agent(Box<daemon::Args>),
    /// Create, issue and revoke a fleet's credentials
    #[command(subcommand)]
    Credentials(credentials::Command),
}

impl Command {
    pub fn run(self) -> Result {
        match self {
            Self::Agent(args) => args.run(),
            Self::Credentials(command) => command.run(),
        }
    }
}
