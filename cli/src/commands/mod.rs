//! The subcommands, grouped by what they are about.

pub mod agent;
pub mod check;
pub mod export;
pub mod fleet;
pub mod hints;
mod manual;
pub mod node;
pub mod schedulers;

use crate::failure::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Node(node::Command),
    #[command(flatten)]
    Check(check::Command),
    #[command(flatten)]
    Hints(hints::Command),
    #[command(flatten)]
    Export(export::Command),
    #[command(flatten)]
    Agent(agent::Command),
    #[command(flatten)]
    Fleet(fleet::Command),
    #[command(flatten)]
    Schedulers(schedulers::Command),
    #[command(flatten)]
    Manual(manual::Command),
}

impl Command {
    pub fn run(self) -> Result {
        match self {
            Self::Node(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Hints(command) => command.run(),
            Self::Export(command) => command.run(),
            Self::Agent(command) => command.run(),
            Self::Fleet(command) => command.run(),
            Self::Schedulers(command) => command.run(),
            Self::Manual(command) => command.run(),
        }
    }
}

/// Runs a short conversation with a coordinator on this thread.
pub fn block_on<T>(conversation: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(crate::failure::Failure::unavailable)?.block_on(conversation)
}
