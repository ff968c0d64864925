//! One node's health.

mod finding;
mod thresholds;

pub use finding::{Finding, Part, PathClass, Rule, Severity, Status, Verdict, lasting_ref};
pub use thresholds::Thresholds;

use crate::infer::Inferred;
use crate::{Flow, Report};

pub fn judge(_: &Report, _: &Inferred, _: &Thresholds) -> Verdict {
    Verdict::default()
}

/// Each class of route with its expected rate.
pub fn path_classes(_: &Report, _: &Thresholds) -> Vec<PathClass> {
    Vec::new()
}

/// The flows whose figures alone should get more samples before they are believed.
pub fn doubts(_: &Report, _: &Thresholds) -> Vec<Flow> {
    Vec::new()
}
