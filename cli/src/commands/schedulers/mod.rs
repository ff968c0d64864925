//! Slurm, Kubernetes and NCCL.

mod drains;
mod export;
mod feature_file;
mod slurm;
mod unmatched;

use std::process::Stdio;

pub use drains::DrainArgs;
pub use export::Export;
pub use feature_file::FeatureFileArgs;
use lanemap_proto::v1::schedulers_client::SchedulersClient;
use lanemap_proto::{Connection, MAX_MESSAGE_BYTES};

use crate::failure::{Failure, Result};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Drain, resume and weigh the nodes of a Slurm cluster
    #[command(subcommand)]
    Slurm(slurm::Command),
    /// List the failed nodes, and what Slurm and Kubernetes are told to do with each
    Drains(drains::Args),
    /// List a scheduler's GPU nodes that have no agent
    Unmatched(unmatched::Args),
}

impl Command {
    pub fn run(self) -> Result {
        match self {
            Self::Slurm(command) => command.run(),
            Self::Drains(args) => args.run(),
            Self::Unmatched(args) => args.run(),
        }
    }
}

fn client(connection: &Connection) -> SchedulersClient<Connection> {
    SchedulersClient::new(connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// The standard output of one of a scheduler's own commands.
fn run_tool(program: &str, arguments: &[&str]) -> Result<String> {
    let output = std::process::Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.map_err(|error| Failure::unavailable(format!("cannot run {program}: {error}")))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if !output.status.success() {
        return Err(Failure::unavailable(format!("{program} failed: {}", (stderr + stdout).trim())));
    }
    Ok(stdout.into_owned())
}
