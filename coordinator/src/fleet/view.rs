//! The whole fleet at one moment.

use std::sync::Arc;

use itertools::Itertools;
use lanemap_model::NodeName;
use rustc_hash::FxHashMap;
use tonic::Status;

use super::Node;
use super::state::Pause;

#[derive(Debug)]
pub(crate) enum Update {
    Node(Arc<Node>),
    Removed(NodeName),
    Pause(Pause),
}

#[derive(Debug, Clone, Default)]
pub struct View {
    nodes: Vec<Arc<Node>>,
    /// The revision at which each of `nodes` last changed.
    changed_at: Vec<u64>,
    positions: Arc<FxHashMap<NodeName, usize>>,
    /// Nodes with an agent and no report. Queries do not see them.
    pending: Arc<FxHashMap<NodeName, Arc<Node>>>,
    revision: u64,
    /// The revision at which a node was last added or removed.
    reordered_at: u64,
    pub(crate) pause: Pause,
}

impl View {
    /// By name.
    pub fn nodes(&self) -> &[Arc<Node>] {
        &self.nodes
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub fn node(&self, name: &str) -> Option<&Arc<Node>> {
        self.position(name).map(|at| &self.nodes[at])
    }

    pub fn find(&self, name: &str) -> Result<&Arc<Node>, Status> {
        self.node(name).ok_or_else(|| self.not_found(name))
    }

    /// The nodes named, each once, or all of them for no name.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Arc<Node>>, Status> {
        if names.is_empty() {
            return Ok(self.nodes.iter().collect());
        }
        names.iter().unique().map(|name| self.find(name)).collect()
    }

    /// Rises with each change. It means nothing to another coordinator.
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The positions of the nodes that changed after `revision`, or `None` if any was added or removed since.
    pub fn changed_since(&self, revision: u64) -> Option<impl Iterator<Item = usize>> {
        (self.reordered_at <= revision).then(|| self.changed_at.iter().positions(move |at| *at > revision))
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.pending.values()
    }

    /// A node, whether or not it has reported.
    pub(crate) fn member(&self, name: &str) -> Option<&Arc<Node>> {
        self.node(name).or_else(|| self.pending.get(name))
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.nodes.iter().chain(self.pending())
    }

    pub(crate) fn not_found(&self, name: &str) -> Status {
        if self.pending.contains_key(name) {
            return Status::failed_precondition(format!("{name} has not reported yet"));
        }
        Status::not_found(format!("there is no node named {:?}", name.chars().take(80).collect::<String>()))
    }

    /// Returns the nodes whose agents may have new orders.
    pub(super) fn apply(&mut self, updates: Vec<Update>) -> Vec<Arc<Node>> {
        self.revision += 1;
        let mut replaced = Vec::new();
        let mut reordered = false;
        for update in updates {
            match update {
                Update::Node(node) if node.state.reports > 0 => {
                    if let Some(at) = self.position(node.name.as_str()) {
                        self.changed_at[at] = self.revision;
                        replaced.push(std::mem::replace(&mut self.nodes[at], node));
                    } else {
                        replaced.extend(self.take_pending(&node.name));
                        Arc::make_mut(&mut self.positions).insert(node.name.clone(), self.nodes.len());
                        self.nodes.push(node);
                        self.changed_at.push(self.revision);
                        reordered = true;
                    }
                }
                Update::Node(node) => {
                    reordered |= self.unlist(&node.name, &mut replaced);
                    replaced.extend(Arc::make_mut(&mut self.pending).insert(node.name.clone(), node));
                }
                Update::Removed(name) => {
                    reordered |= self.unlist(&name, &mut replaced);
                    replaced.extend(self.take_pending(&name));
                }
                Update::Pause(pause) => {
                    self.pause = pause;
                    replaced.extend(self.members().cloned());
                }
            }
        }
        if reordered {
            self.reorder();
        }
        replaced
    }

    fn take_pending(&mut self, name: &NodeName) -> Option<Arc<Node>> {
        self.pending.contains_key(name).then(|| Arc::make_mut(&mut self.pending).remove(name)).flatten()
    }

    /// Leaves `nodes` out of order.
    fn unlist(&mut self, name: &NodeName, replaced: &mut Vec<Arc<Node>>) -> bool {
        let Some(at) = self.position(name.as_str()) else { return false };
        let positions = Arc::make_mut(&mut self.positions);
        positions.remove(name);
        replaced.push(self.nodes.swap_remove(at));
        self.changed_at.swap_remove(at);
        if let Some(moved) = self.nodes.get(at) {
            positions.insert(moved.name.clone(), at);
        }
        true
    }

    /// Nearly all are in order already, which the stable sort makes use of.
    fn reorder(&mut self) {
        let mut order: Vec<usize> = (0..self.nodes.len()).collect();
        order.sort_by_key(|at| &self.nodes[*at].name);
        let mut moved_to = vec![0; order.len()];
        for (to, from) in order.iter().enumerate() {
            moved_to[*from] = to;
        }
        let mut nodes: Vec<_> = self.nodes.drain(..).map(Some).collect();
        self.nodes.extend(order.iter().filter_map(|from| nodes[*from].take()));
        Arc::make_mut(&mut self.positions).values_mut().for_each(|at| *at = moved_to[*at]);
        self.changed_at.fill(self.revision);
        self.reordered_at = self.revision;
    }
}
