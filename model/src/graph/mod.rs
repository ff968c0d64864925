//! One node's links as a graph.

use crate::Report;
use crate::infer::Inferred;

#[derive(Debug, Clone)]
pub struct Graph {}

impl Graph {
    pub fn new(_: &Report, _: &Inferred) -> Self {
        Self {}
    }
}
