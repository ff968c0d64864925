//! Which GPUs, which CPUs and NUMA node, how to split work, and what flows would get.

pub mod affinity;
mod place;
mod predict;
mod run;
pub mod split;
mod text;

use crate::failure::Result;
use crate::source::Source;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show the best NUMA node, CPUs and NIC for each GPU
    Affinity(affinity::Args),
    /// Choose the best GPUs for a job, in rank order
    Place(place::Args),
    /// Divide work among GPUs
    Split(split::Args),
    /// Show the rate that each flow gets when all run at once, and what limits it
    Predict(predict::Args),
    /// Start a program on the best GPUs, bound to their CPUs and memory
    Run(run::Args),
}

impl Command {
    pub fn run(self) -> Result {
        match self {
            Self::Affinity(arguments) => arguments.run(),
            Self::Place(arguments) => arguments.run(),
            Self::Run(arguments) => arguments.run(),
            Self::Split(arguments) => arguments.run(),
            Self::Predict(arguments) => arguments.run(),
        }
    }
}

/// This process's cpuset, if the question is about this machine.
fn allowed_cpus(source: &Source) -> Option<String> {
    source.is_this_machine().then(lanemap_agent::bind::allowed_cpus).flatten().map(|cpus| cpus.to_string())
}
