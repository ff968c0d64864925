//! `lanemap drains`, and the coordinator's settings behind it.

use std::collections::HashSet;

use lanemap_coordinator::schedulers::{Cap, Policy};
use lanemap_proto::v1::{DrainsRequest, DrainsResponse, Fitness, NodeDrain};

use super::client;
use crate::commands::agent::RemoteArgs;
use crate::commands::block_on;
use crate::failure::Result;
use crate::output::{self, Format};

#[derive(Debug, clap::Args)]
pub struct DrainArgs {
    /// The most nodes that Slurm and Kubernetes are told to set aside for being slow; a share is at least one node
    #[arg(long, value_name = "PERCENT%|COUNT", env = "LANEMAP_DRAIN_CAP", default_value_t)]
    drain_cap: Cap,
    /// Have Slurm drain no node and Kubernetes filter none; `lanemap drains` shows what they would
    #[arg(long, env = "LANEMAP_REPORT_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    report_only: bool,
}

impl DrainArgs {
    pub fn policy(&self) -> Policy {
        Policy { cap: self.drain_cap, report_only: self.report_only }
    }
}

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    remote: RemoteArgs,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result {
        let answer =
            block_on(async { Ok(client(&self.remote.connection()?).drains(DrainsRequest::default()).await?) })?;
        self.format.print(answer.get_ref(), describe)
    }
}

fn describe(answer: &DrainsResponse) -> String {
    let within_cap: HashSet<&String> = answer.within_cap.iter().collect();
    let action = |node: &NodeDrain| match node.fitness() {
        Fitness::Sound | Fitness::Suspect => "stays until a later probe confirms it",
        Fitness::Slow if !within_cap.contains(&node.name) => "stays, being beyond the cap",
        _ if answer.report_only => "would be set aside",
        _ => "is set aside",
    };
    let line =
        |node: &NodeDrain| output::wrap(&format!("{} ", node.name), &format!("{}: {}", action(node), node.reason));
    let mode = if answer.report_only { " Report-only mode is on." } else { "" };
    let slow = answer.within_cap.len() + answer.beyond_cap as usize;
    let total =
        format!("Failed nodes: {}. Slow ones: {slow}, with a cap of {}.{mode}\n", answer.nodes.len(), answer.cap);
    answer.nodes.iter().map(line).chain([total]).collect()
}
