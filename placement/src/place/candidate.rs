//! What one node has for a job.

use lanemap_model::graph::Graph;
use lanemap_model::{Bandwidth, GpuIndex, GpuSet, GpuState, Pattern, Route, Vendor};
use rustc_hash::FxHashMap;

use crate::eligibility::Filter;
use crate::nics;
use crate::node::Node;
use crate::search::{self, WITHIN_NOISE, Workload};
use crate::selection::Selected;

/// Comparing a node with this many others still costs far less than searching it.
const COMPARISONS: usize = 16;

/// What each node is asked. Its answer holds until the node changes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Query {
    pub filter: Filter,
    pub pattern: Pattern,
    /// `None` asks only for a rough rate, which needs no search.
    pub count: Option<usize>,
}

/// What is known of a node's health, in the order in which nodes are given jobs. A fault makes a node look full or
/// idle, so this comes before every rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Passing,
    /// Some of its rates are only declared, and those flatter it.
    Unmeasured,
    Warned,
    /// Its other GPUs work, as far as is known.
    Failed,
}

impl Condition {
    pub const ALL: [Self; 4] = [Self::Passing, Self::Unmeasured, Self::Warned, Self::Failed];
}

/// A large fleet's candidates are read through for every job, so the fields are short.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Candidate {
    pub(super) free: GpuSet,
    pub position: u32,
    /// In GB/s; zero if the job does not fit.
    pub rate: f32,
    pub condition: Condition,
    pub(super) free_count: u8,
    /// Its free GPUs are all of one vendor, since no program drives two together.
    pub(super) is_amd: bool,
    /// GPUs that the request named, and GPUs of the model wanted, free or not.
    pub(super) named: u8,
    pub(super) installed: u8,
}

impl Query {
    /// `verdict` is what its health check says, and `best_rate` gives what [`search::best_rate`] does for this node.
    pub fn candidate(
        &self,
        selected: &Selected,
        verdict: Condition,
        best_rate: impl FnOnce(Workload, GpuSet) -> Bandwidth,
    ) -> Candidate {
        let (node, pattern) = (selected.node, self.pattern);
        let free = selected.each().filter(|gpu| self.filter.exclusion(node, gpu).is_none());
        let (free, of_amd) = free.fold((GpuSet::default(), GpuSet::default()), |(free, of_amd), gpu| {
            (free.with(gpu.index), if gpu.vendor == Vendor::Amd { of_amd.with(gpu.index) } else { of_amd })
        });
        let is_amd = self.prefers_amd(free - of_amd, of_amd);
        let free = if is_amd { of_amd } else { free - of_amd };
        let rate = match self.count {
            Some(count) if count > free.len() => 0.0,
            Some(count) if !self.filter.included.is_empty() => {
                let choice =
                    search::choose_including(node.map, Workload { pattern, count }, free, self.filter.included);
                choice.map_or(0.0, |choice| choice.gbps.0)
            }
            Some(count) => best_rate(Workload { pattern, count }, free).0,
            None => rough_rate(node, pattern, free),
        };
        // A probe measures every GPU that it finds fit, so one of those stands for the rest.
        let was_left_out = |gpu: &GpuIndex| node.machine().gpus[usize::from(*gpu)].state != GpuState::Ok;
        let first_fit = free.iter().find(|gpu| !was_left_out(gpu));
        let is_measured =
            free.iter().filter(was_left_out).chain(first_fit).all(|gpu| is_measured(&node.map.graph, gpu));
        Candidate {
            free,
            is_amd,
            position: selected.position as u32,
            rate: rate as f32,
            condition: if is_measured { verdict } else { verdict.max(Condition::Unmeasured) },
            free_count: free.len() as u8,
            named: selected.gpus.len() as u8,
            installed: node.machine().gpus.iter().filter(|gpu| self.filter.model.matches(gpu)).count() as u8,
        }
    }

    fn prefers_amd(&self, others: GpuSet, of_amd: GpuSet) -> bool {
        match self.filter.included.iter().next() {
            Some(included) => of_amd.contains(included),
            None => others.len() < self.count.unwrap_or(usize::MAX) && others.len() < of_amd.len(),
        }
    }
}

fn is_measured(graph: &Graph, gpu: GpuIndex) -> bool {
    graph.measured_alone(graph.feed(gpu)).is_some()
        || graph.gpus().any(|other| other != gpu && graph.measured_alone(Route::new(gpu, other)).is_some())
}

/// The rate of the slowest GPU's best route, or of all the node's NICs if that is less.
fn rough_rate(node: Node, pattern: Pattern, free: GpuSet) -> f64 {
    let graph = &node.map.graph;
    let alone = |route| graph.measured_alone(route).map_or(0.0, |rate| rate.0);
    let best = |gpu| match pattern {
        Pattern::Host => alone(graph.feed(gpu)),
        _ => free.without(gpu).iter().map(|to| alone(Route::new(gpu, to))).fold(0.0, f64::max),
    };
    let inside = free.iter().map(best).reduce(f64::min).unwrap_or(0.0);
    match nics::of_node(node) {
        Some(network) if pattern != Pattern::Host => inside.min(network.0),
        _ => inside,
    }
}

/// The nodes searched so far for one workload, by their free GPUs. Most of a fleet is the same as one of a few:
/// a node whose every rate is within noise of a searched node's is ranked at that node's rate.
#[derive(Debug, Default)]
pub struct SharedSearches<'a>(FxHashMap<GpuSet, Vec<(&'a Graph, Bandwidth)>>);

impl<'a> SharedSearches<'a> {
    pub fn best_rate(&mut self, graph: &'a Graph, workload: Workload, free: GpuSet) -> Bandwidth {
        let searched = self.0.entry(free).or_default();
        if let Some((_, rate)) =
            searched.iter().rev().take(COMPARISONS).find(|(it, _)| graph.is_identical_within(it, WITHIN_NOISE))
        {
            return *rate;
        }
        let rate = search::best_rate(graph, workload, free);
        searched.push((graph, rate));
        rate
    }
}
