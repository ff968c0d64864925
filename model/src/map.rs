//! A report with everything that follows from it.

use crate::Report;
use crate::graph::Graph;
use crate::health::{self, Thresholds, Verdict};
use crate::infer::{self, Inferred};

/// Only `report` is ever stored; the rest is worked out again, so that better rules apply to old reports.
#[derive(Debug, Clone)]
pub struct NodeMap {
    pub report: Report,
    pub inferred: Inferred,
    pub graph: Graph,
    pub verdict: Verdict,
}

impl NodeMap {
    pub fn new(report: Report, thresholds: &Thresholds) -> Self {
        let inferred = infer::infer(&report);
        let graph = Graph::new(&report, &inferred);
        let verdict = health::judge(&report, &inferred, thresholds);
        Self { report, inferred, graph, verdict }
    }
}
