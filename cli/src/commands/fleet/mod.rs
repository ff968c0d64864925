//! Running a coordinator, and looking after its fleet.

mod coordinator;
mod demo;
mod history;
mod nodes;
mod orders;

use lanemap_proto::Connection;

use crate::commands::agent::RemoteArgs;
use crate::failure::{Failure, Result};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Run the fleet service, which stores agents' reports and answers over gRPC and HTTP on one port
    Coordinator(Box<coordinator::Args>),
    /// List a fleet's nodes, or remove some
    Nodes(nodes::Args),
    /// Have agents measure again, as soon as their nodes are idle
    Probe(orders::Probe),
    /// Stop agents from probing, and have them release the driver
    Pause(orders::Pause),
    /// Let agents probe again, after an operator's pause or their own
    Resume(orders::Resume),
    /// Let go of the failures that a coordinator holds against repaired nodes
    Clear(orders::Clear),
    /// Show when a node's links changed
    History(history::Args),
    /// Run a coordinator and a simulated fleet, with a few faults to find
    Demo(demo::Args),
}

impl Command {
    pub fn run(self) -> Result {
        match self {
            Self::Coordinator(args) => args.run(),
            Self::Nodes(args) => args.run(),
            Self::Probe(args) => args.run(),
            Self::Pause(args) => args.run(),
            Self::Resume(args) => args.run(),
            Self::Clear(args) => args.run(),
            Self::History(args) => args.run(),
            Self::Demo(args) => args.run(),
        }
    }
}

/// A fleet, and some of its nodes.
#[derive(Debug, clap::Args)]
struct Selection {
    /// By name, as `lanemap nodes` lists them
    #[arg(value_name = "NODE", value_delimiter = ',')]
    names: Vec<String>,
    /// Another way to name a node
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    node: Vec<String>,
    #[command(flatten)]
    remote: RemoteArgs,
}

impl Selection {
    fn names(&self) -> Vec<String> {
        [&self.names[..], &self.node].concat()
    }

    fn connection(&self) -> Result<Connection> {
        if self.remote.is_given() { self.remote.connection() } else { Err(no_fleet()) }
    }
}

fn no_fleet() -> Failure {
    Failure::usage("this needs a fleet: give --coordinator URL, or set LANEMAP_COORDINATOR")
}

/// A few nodes by name, or many by number.
fn listed(nodes: &[String]) -> String {
    if (1..=4).contains(&nodes.len()) { nodes.join(", ") } else { format!("{} nodes", nodes.len()) }
}
