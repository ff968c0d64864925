//! The rules over one node's graph.
//!
//! They run from the most certain evidence to the least. Each leaves alone the routes that an earlier finding explains,
//! so that one bad part is one finding.

mod blame;
mod collectives;
mod compute;
mod context;
mod expected;
mod fabric;
mod faults;
mod files;
mod host;
mod links;
mod load;
mod memory;
mod nics;
mod peers;
mod setup;
mod shortfall;
mod training;

pub use collectives::SkipReason;
pub use compute::doubts_fp32;
pub use context::{Context, PeerClass, Reading};
pub use expected::Expected;
pub use fabric::fail_lost_links;
use itertools::Itertools;
use lanemap_model::graph::Graph;
use lanemap_model::{Flow, GpuSet, Origin, Report, infer};
pub use links::{known_links_up, links_up};
pub use memory::memory_finding;
pub use nics::findings as nic_findings;
pub use setup::without_cuda;
pub use shortfall::Shortfall;

use crate::{Finding, Thresholds};

/// What the rules have found so far.
#[derive(Default)]
pub struct Found {
    pub findings: Vec<Finding>,
    doubts: Vec<Flow>,
}

impl Found {
    /// The GPUs of the findings that `explains` picks.
    fn explained(&self, explains: impl Fn(&Finding) -> bool) -> GpuSet {
        self.findings.iter().filter(|finding| explains(finding)).flat_map(|finding| &finding.gpus).copied().collect()
    }
}

pub fn apply(context: &Context) -> Found {
    let mut found = Found::default();
    faults::check(context, &mut found);
    setup::check_cuda(context, &mut found);
    training::check(context, &mut found);
    host::check(context, &mut found);
    training::check_replays(context, &mut found);
    fabric::check(context, &mut found);
    links::check(context, &mut found);
    setup::check_peer_access(context, &mut found);
    peers::check(context, &mut found);
    links::check_totals(context, &mut found);
    fabric::check_mode(context, &mut found);
    load::check(context, &mut found);
    setup::check_redirection(context, &mut found);
    files::check(context, &mut found);
    collectives::check(context, &mut found);
    setup::check_locality(context, &mut found);
    // These come last, so that a sick GPU does not hide its sick link.
    memory::check(context, &mut found);
    compute::check(context, &mut found);
    found.findings.extend(nics::findings(context.machine, context.graph, context.report.origin, context.thresholds));
    found
}

/// The flows whose figures alone should get more samples before they are believed: those that would raise a finding,
/// those that they are compared with, and those whose samples are few or scattered. A link that is truly slow stays in
/// doubt, so callers bound their rounds.
pub fn doubts(report: &Report, thresholds: &Thresholds) -> Vec<Flow> {
    let graph = Graph::new(report, &infer::infer(report));
    let context = Context::new(report, &graph, thresholds);
    let few = context.host.iter().filter(|reading| !reading.is_confirmed(thresholds));
    let scattered = context.readings().filter(|reading| !reading.is_steady(thresholds));
    let flows = few.chain(scattered).filter(|reading| reading.origin != Origin::Imported).map(|reading| reading.flow);
    flows.chain(apply(&context).doubts).sorted_unstable().dedup().collect()
}
