//! One node's health.

use serde::{Deserialize, Serialize};

use crate::infer::Inferred;
use crate::{Gbps, GpuIndex, Report, Route, SwitchId, keywords};

keywords! {
    pub enum Severity { Info, Warn, Fail }
}

keywords! {
    /// The rule that made a finding.
    pub enum Rule { Corrupt, Hung, Dead, Missing, NarrowLink, SlowLink }
}

/// The part at fault.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Part {
    Node,
    Gpu(GpuIndex),
    HostLink(GpuIndex),
    Uplink(SwitchId),
    Route(Route),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub rule: Rule,
    pub part: Part,
    /// The GPUs that a job should not be given if this is a failure.
    pub gpus: Vec<GpuIndex>,
    pub message: String,
    pub measured_gbps: Option<Gbps>,
    pub expected_gbps: Option<Gbps>,
    /// What the expected rate rests on.
    pub basis: Option<String>,
    pub cause: String,
    pub advice: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Verdict {
    /// Worst first.
    pub findings: Vec<Finding>,
    /// What could not be tested, and why.
    pub untested: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Thresholds {}

pub fn judge(_: &Report, _: &Inferred, _: &Thresholds) -> Verdict {
    Verdict::default()
}
