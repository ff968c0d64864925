//! The topology that measurements reveal.

use serde::Serialize;

use crate::{Direction, Gbps, GpuIndex, NumaId, Report};

/// A limit that host copies to or from these GPUs share.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct SharedLink {
    pub gpus: Vec<GpuIndex>,
    pub direction: Direction,
    pub gbps: Gbps,
    /// Set for a limit that only copies with this node's memory meet, such as that memory itself.
    pub numa: Option<NumaId>,
}

/// What the measurements say of a GPU's NUMA node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Locality {
    /// It was not measured from more than one node.
    Unmeasured,
    NoPreference,
    /// These nodes are measurably nearer than the rest, and alike among themselves.
    Nearest(Vec<NumaId>),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Inferred {
    /// In each direction, two sets of GPUs are nested or apart.
    pub shared_links: Vec<SharedLink>,
    /// By GPU index.
    pub localities: Vec<Locality>,
}

pub fn infer(report: &Report) -> Inferred {
    Inferred { shared_links: Vec::new(), localities: vec![Locality::Unmeasured; report.machine.gpus.len()] }
}
