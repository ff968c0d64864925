//! One node at one moment.

use std::sync::Arc;

use lanemap_model::health::{Thresholds, Verdict};
use lanemap_model::{Bytes, Gpu, GpuState, NodeMap, NodeName, Report};

use super::presence::Presence;
use super::state::NodeState;

/// Whether a GPU can be given to a job, by its report, its latched failures and its latest heartbeat.
#[derive(Debug, Clone, PartialEq)]
pub struct GpuStanding {
    pub failure: Option<Arc<str>>,
    pub busy: bool,
    pub free_memory: Option<Bytes>,
}

#[derive(Debug, Clone)]
pub struct Node {
    pub name: NodeName,
    pub map: Arc<NodeMap>,
    /// The one to act on: the map's own, with what heartbeats and earlier reports add.
    pub verdict: Arc<Verdict>,
    /// By GPU index.
    pub gpus: Vec<GpuStanding>,
    /// Its agent has gone silent.
    pub stale: bool,
    pub(crate) state: NodeState,
    pub(crate) presence: Arc<Presence>,
}

impl Node {
    /// A node that is known by this report alone.
    pub fn of(report: Report, thresholds: &Thresholds) -> Self {
        let state = NodeState { reports: 1, reported_at: report.at.0, ..NodeState::default() };
        let map = Arc::new(NodeMap::new(report, thresholds));
        let mut node = Self {
            name: map.report.name.clone(),
            verdict: Arc::new(map.verdict.clone()),
            map,
            gpus: Vec::new(),
            stale: false,
            state,
            presence: Arc::default(),
        };
        node.gpus = node.map.report.machine.gpus.iter().map(|gpu| node.standing(gpu)).collect();
        node
    }

    fn standing(&self, gpu: &Gpu) -> GpuStanding {
        let usage = self.state.usage.get(usize::from(gpu.index)).copied().unwrap_or_default();
        GpuStanding {
            failure: self.verdict.failure_of(gpu.index).map(|finding| finding.message.as_str().into()),
            busy: usage.busy.unwrap_or(matches!(gpu.state, GpuState::Busy | GpuState::Full)),
            free_memory: usage.free_memory_bytes.map(Bytes).or_else(|| gpu.free_memory()),
        }
    }
}
