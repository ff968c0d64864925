//! `lanemap probe`, `pause`, `resume` and `clear`.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use lanemap_proto::Connection;
use lanemap_proto::v1::{
    ClearRequest, Level, ListNodesRequest, NodeSummary, PauseRequest, ProbeNetworkRequest, ProbeRequest, ResumeRequest,
};

use super::{Selection, listed, poll_interval, skipped, survey};
use crate::failure::{Failure, Result};
use crate::output::{Format, wrap};
use crate::runtime::call;

#[derive(Debug, clap::Args)]
pub struct Targets {
    #[command(flatten)]
    selection: Selection,
    /// The whole fleet
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

impl Targets {
    /// The nodes, and whether the whole fleet is meant. Naming none means that only for an order that can do no harm.
    fn resolve(&self, is_harmless: bool) -> Result<(Connection, Vec<String>, bool)> {
        let (connection, names) = (self.selection.connection()?, self.selection.names());
        let all = names.is_empty();
        if self.all && !all {
            return Err(Failure::usage("give either nodes or --all"));
        }
        if all && !self.all && !is_harmless {
            return Err(Failure::usage("name the nodes, or give --all for the whole fleet"));
        }
        Ok((connection, names, all))
    }

    pub fn resume(self) -> Result {
        let (connection, nodes, all) = self.resolve(false)?;
        let done = call(connection.fleet().resume(ResumeRequest { nodes, all }))?;
        let left = skipped("Until they are resumed by name, these keep their own pause", &done.skipped);
        let left = left.map(|left| wrap("", &format!("{left}."))).unwrap_or_default();
        self.format.print(&done, |done| format!("Resumed {}.\n{left}", whom(all, &done.nodes)))
    }

    pub fn clear(self) -> Result {
        let (connection, nodes, all) = self.resolve(false)?;
        let done = call(connection.fleet().clear(ClearRequest { nodes, all }))?;
        self.format.print(&done, |done| wrap("", &format!("Cleared {}.", whom(all, &done.nodes))))?;
        let Some(first) = done.still_failing.first() else { return Ok(()) };
        let names = listed(&done.still_failing.iter().map(|it| it.node.clone()).collect_vec());
        Err(Failure::unmet(format!(
            "still failing: {names}. The latest report of {} shows that {}. After the repair, run `lanemap probe --wait` \
             and then clear it again",
            first.node, first.reason
        )))
    }
}

#[derive(Debug, clap::Args)]
pub struct Probe {
    #[command(flatten)]
    targets: Targets,
    #[arg(long, default_value = "standard")]
    #[arg(value_parser = PossibleValuesParser::new(["quick", "standard", "full"]).map(level))]
    level: Level,
    /// Measure the network between the nodes that are idle now, its uplinks included, and not their GPUs
    #[arg(long, conflicts_with = "level")]
    network: bool,
    /// Probe even where a job may be running
    #[arg(long)]
    force: bool,
    /// Return only when the probes are done; exit 3 if a node is skipped or gives no report, or after this long
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "10m")]
    #[arg(value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
}

fn level(word: String) -> Level {
    Level::from_str_name(&format!("LEVEL_{}", word.to_uppercase())).unwrap_or_default()
}

impl Probe {
    pub fn run(self) -> Result {
        let (connection, nodes, all) = self.targets.resolve(!self.force)?;
        if self.network {
            let request = ProbeNetworkRequest { nodes, all, force: self.force };
            return survey::order(&connection, request, self.wait, self.targets.format);
        }
        let before = if self.wait.is_some() { list(&connection, nodes.clone())? } else { Vec::new() };
        let done =
            call(connection.fleet().probe(ProbeRequest { nodes, all, level: self.level.into(), force: self.force }))?;
        let skipped = skipped("not probed", &done.skipped);
        if done.nodes.is_empty() {
            let message =
                format!("no node can take a probe{}", skipped.map(|it| format!("; {it}")).unwrap_or_default());
            return Err(if self.wait.is_some() { Failure::unavailable(message) } else { Failure::unmet(message) });
        }
        let text = match self.wait {
            Some(timeout) => {
                let also = skipped.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
                wait_for(&connection, done.nodes.clone(), before, timeout).map_err(|it| it.followed_by(&also))?;
                format!("The probes of {} are over. `lanemap check` has the verdict.", listed(&done.nodes))
            }
            None if self.force => format!("Ordered a probe of {}.", listed(&done.nodes)),
            None => format!("Ordered a probe of {}, to run once idle.", listed(&done.nodes)),
        };
        self.targets.format.print(&done, |_| wrap("", &text))?;
        skipped.map_or(Ok(()), |skipped| Err(Failure::unavailable(skipped)))
    }
}

fn list(connection: &Connection, nodes: Vec<String>) -> Result<Vec<NodeSummary>> {
    let fleet = call(connection.fleet().list_nodes(ListNodesRequest { nodes }))?;
    Ok(fleet.nodes.into_iter().chain(fleet.pending).collect())
}

/// An order also ends when its probe fails, its node is paused or it lapses, so only a new report counts as done.
fn wait_for(connection: &Connection, mut nodes: Vec<String>, before: Vec<NodeSummary>, timeout: Duration) -> Result {
    let started = Instant::now();
    let reports: HashMap<_, _> = before.into_iter().map(|node| (node.name, node.reports)).collect();
    let mut failed = Vec::new();
    loop {
        let (unfinished, over): (Vec<_>, Vec<_>) =
            list(connection, nodes)?.into_iter().partition(|node| node.probe_order.is_some());
        failed.extend(over.into_iter().filter(|node| node.reports == reports.get(&node.name).copied().unwrap_or(0)));
        nodes = unfinished.iter().map(|node| node.name.clone()).collect();
        if nodes.is_empty() {
            break;
        }
        if started.elapsed() >= timeout {
            return Err(Failure::unavailable(format!(
                "still waiting for {}; the order stands",
                with_reason(&unfinished)
            )));
        }
        std::thread::sleep(poll_interval(started));
    }
    if failed.is_empty() {
        Ok(())
    } else {
        Err(Failure::unavailable(format!("no report came from {}", with_reason(&failed))))
    }
}

/// The nodes, with what keeps the first from probing.
fn with_reason(nodes: &[NodeSummary]) -> String {
    let why = nodes.first().and_then(|first| {
        let silent = first.stale.then(|| "its agent is silent".to_owned());
        let paused = first.paused.as_ref().map(|reason| format!("paused: {reason}"));
        Some(format!(" ({}: {})", first.name, silent.or(paused).or_else(|| first.waiting.clone())?))
    });
    listed(&nodes.iter().map(|node| node.name.clone()).collect_vec()) + &why.unwrap_or_default()
}

#[derive(Debug, clap::Args)]
pub struct Pause {
    #[command(flatten)]
    targets: Targets,
    /// Shown by `lanemap nodes`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Pause {
    pub fn run(self) -> Result {
        let (connection, nodes, all) = self.targets.resolve(false)?;
        let done =
            call(connection.fleet().pause(PauseRequest { nodes, all, reason: self.reason.unwrap_or_default() }))?;
        self.targets.format.print(&done, |done| format!("Paused {}.\n", whom(all, &done.nodes)))
    }
}

fn whom(all: bool, nodes: &[String]) -> String {
    if all { "the whole fleet".into() } else { listed(nodes) }
}
