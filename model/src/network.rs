//! The declared network between nodes.

use crate::NodeName;

/// A switch, with what is cabled directly below it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NetworkSwitch {
    pub name: String,
    pub switches: Vec<String>,
    pub nodes: Vec<NodeName>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Network {
    pub switches: Vec<NetworkSwitch>,
    /// Slurm's blocks: sets of nodes that each form one NVLink domain.
    pub blocks: Vec<(String, Vec<NodeName>)>,
}
