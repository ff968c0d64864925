//! Plans trials and turns their results into a report.

mod series;
mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lanemap_model::{GpuRef, NodeName, keywords};

use crate::trial::Fault;

keywords! {
    #[derive(Default)]
    pub enum Level { Quick, #[default] Standard, Full }
}

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub level: Level,
    /// In place of the machine's own.
    pub name: Option<NodeName>,
    /// Empty means all.
    pub gpus: Vec<GpuRef>,
    /// Probe GPUs that other processes are using.
    pub force: bool,
    /// For the whole probe; by default it grows with the number of GPUs.
    pub deadline: Option<Duration>,
}

/// Ends a probe from another thread, within milliseconds.
#[derive(Debug, Clone, Default)]
pub struct Stop(pub Arc<AtomicBool>);

impl Stop {
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Follows a probe's progress.
pub trait Watcher {
    /// `done` of the `total` trials of `phase` have run.
    fn progress(&self, phase: &'static str, done: usize, total: usize);
}

impl Watcher for () {
    fn progress(&self, _: &'static str, _: usize, _: usize) {}
}

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// The request is wrong for this machine.
    #[error("{0}")]
    Request(String),
    #[error(transparent)]
    Hardware(#[from] Fault),
}
