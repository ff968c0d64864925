//! Each node's recent search results, which hold until its map changes.

use std::sync::{Arc, Weak};

use lanemap_model::infer::GpuSet;
use lanemap_model::{Gbps, NodeMap, NodeName};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::fleet::{Node, View};
use crate::hints::search::{self, Choice, Job};

const RESULTS_PER_NODE: usize = 24;

#[derive(Debug, Clone)]
struct Found {
    job: Job,
    free: GpuSet,
    rate: Gbps,
    /// Worked out only for a node that is chosen.
    choice: Option<Arc<Choice>>,
}

#[derive(Debug, Default)]
struct Results {
    /// Weak, so that a map that has been replaced is not kept alive here.
    map: Weak<NodeMap>,
    /// Oldest first.
    found: Vec<Found>,
}

#[derive(Debug, Default)]
pub struct Memo(Mutex<FxHashMap<NodeName, Results>>);

impl Memo {
    pub fn rate(&self, node: &Node, job: Job, free: GpuSet) -> Gbps {
        if free.len() < job.count {
            return Gbps(0.0);
        }
        self.recall(node, job, free).map(|found| found.rate).unwrap_or_else(|| {
            let rate = search::best_rate(&node.map.graph, job, free);
            self.keep(node, Found { job, free, rate, choice: None });
            rate
        })
    }

    pub fn choice(&self, node: &Node, job: Job, free: GpuSet) -> Option<Arc<Choice>> {
        self.recall(node, job, free).and_then(|found| found.choice).or_else(|| {
            let choice = Arc::new(search::choose(&node.map.graph, job, free)?);
            self.keep(node, Found { job, free, rate: choice.gbps, choice: Some(choice.clone()) });
            Some(choice)
        })
    }

    pub fn forget_removed(&self, view: &View) {
        self.0.lock().retain(|name, _| view.position(name.as_str()).is_some());
    }

    fn recall(&self, node: &Node, job: Job, free: GpuSet) -> Option<Found> {
        let nodes = self.0.lock();
        let results = nodes.get(&node.name).filter(|results| results.map.as_ptr() == Arc::as_ptr(&node.map))?;
        results.found.iter().rfind(|found| found.job == job && found.free == free).cloned()
    }

    fn keep(&self, node: &Node, found: Found) {
        let mut nodes = self.0.lock();
        let results = nodes.entry(node.name.clone()).or_default();
        if results.map.as_ptr() != Arc::as_ptr(&node.map) {
            *results = Results { map: Arc::downgrade(&node.map), found: Vec::new() };
        }
        if results.found.len() == RESULTS_PER_NODE {
            results.found.remove(0);
        }
        results.found.push(found);
    }
}
