//! The network between nodes. All of it is declared, by a file, by labels or by the driver; none is measured.

use std::fmt;

use itertools::Itertools;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{DfsPostOrder, VisitMap};
use rustc_hash::FxHashMap;

use crate::{NodeName, Report};

/// A switch, with what is cabled directly below it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NetworkSwitch {
    pub name: String,
    pub switches: Vec<String>,
    pub nodes: Vec<NodeName>,
}

/// What a file says of the network.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Network {
    pub switches: Vec<NetworkSwitch>,
    /// Slurm's blocks: sets of nodes that each form one NVLink domain.
    pub blocks: Vec<(String, Vec<NodeName>)>,
    /// What the file holds that could not be placed.
    pub notes: Vec<String>,
}

/// The labels that place a node in the network, from the smallest part to the largest. A key may have a prefix that
/// ends in `/`, as in Kubernetes.
pub const PLACE_LABELS: [&str; 13] = [
    "chassis",
    "rack",
    "leaf",
    "switch",
    "row",
    "block",
    "pod",
    "spine",
    "core",
    "room",
    "datacenter",
    "zone",
    "region",
];
/// The labels that name a node's NVLink domain.
pub const DOMAIN_LABELS: [&str; 3] = ["nvlink-domain", "gpu.clique", "accelerator"];

/// What one node says of where it stands.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address<'a> {
    pub node: &'a NodeName,
    pub domain: Option<&'a str>,
    /// Keys and values, from the smallest part to the largest.
    pub labels: Vec<(&'static str, &'a str)>,
}

impl<'a> Address<'a> {
    pub fn of(report: &'a Report) -> Self {
        let value = |wanted: &str| {
            let mut labels = report.labels.iter().filter(|(_, value)| !value.is_empty());
            labels.find(|(key, _)| key.rsplit('/').next() == Some(wanted)).map(|(_, value)| value.as_str())
        };
        // Without a prefix, `accelerator` is the usual label for a GPU's model.
        let labelled = |key: &&str| *key != "accelerator" || !report.labels.contains_key(*key);
        let fabric = report.machine.gpus.iter().find_map(|gpu| gpu.fabric.as_deref());
        Self {
            node: &report.name,
            domain: fabric.or_else(|| DOMAIN_LABELS.into_iter().filter(labelled).find_map(value)),
            labels: PLACE_LABELS.into_iter().filter_map(|key| Some((key, value(key)?))).collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Place {
    Node(NodeName),
    /// Nodes that NVLink joins.
    Domain(String),
    Switch(String),
    Label {
        key: &'static str,
        value: String,
    },
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(name) => name.fmt(f),
            Self::Domain(name) => write!(f, "NVLink domain {name}"),
            Self::Switch(name) => write!(f, "switch {name}"),
            Self::Label { key, value } => write!(f, "{key} {value}"),
        }
    }
}

/// The nodes below one place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeGroup {
    pub place: NodeIndex,
    /// 0 for an NVLink domain, 1 for a switch or label with only nodes below it, and so on up.
    pub level: usize,
    /// Rising places in the list that the hierarchy was made from.
    pub nodes: Vec<u32>,
}

/// The fleet's graph above its nodes. Each edge points from a place to one below it, and is declared.
#[derive(Debug, Clone, Default)]
pub struct Hierarchy {
    /// The first vertices are the nodes, in the order given.
    graph: DiGraph<Place, ()>,
}

impl Hierarchy {
    /// Nodes that the file names and `addresses` does not are left out.
    pub fn new(network: &Network, addresses: &[Address]) -> Self {
        let mut graph = DiGraph::new();
        let nodes: FxHashMap<_, _> =
            addresses.iter().map(|a| (a.node, graph.add_node(Place::Node(a.node.clone())))).collect();
        // A label is known by the one above it too, since two zones may each have a rack r1.
        let mut places = FxHashMap::default();
        let mut place = |graph: &mut DiGraph<Place, ()>, above: Option<NodeIndex>, place: Place| {
            *places.entry((above, place)).or_insert_with_key(|(_, place)| {
                let vertex = graph.add_node(place.clone());
                above.inspect(|above| _ = graph.add_edge(*above, vertex, ()));
                vertex
            })
        };
        for switch in &network.switches {
            let vertex = place(&mut graph, None, Place::Switch(switch.name.clone()));
            let below = switch.switches.iter().map(|name| place(&mut graph, None, Place::Switch(name.clone())));
            for below in
                below.chain(switch.nodes.iter().filter_map(|name| nodes.get(name).copied())).unique().collect_vec()
            {
                graph.add_edge(vertex, below, ());
            }
        }
        let blocks: FxHashMap<_, _> = network
            .blocks
            .iter()
            .flat_map(|(block, names)| names.iter().map(move |name| (name, block.as_str())))
            .collect();
        for (address, node) in addresses.iter().zip(graph.node_indices()) {
            let labels = address.labels.iter().rev().map(|&(key, value)| Place::Label { key, value: value.to_owned() });
            let lowest = labels.fold(None, |above, label| Some(place(&mut graph, above, label)));
            let domain = address.domain.or(blocks.get(address.node).copied());
            let domain = domain.map(|name| place(&mut graph, None, Place::Domain(name.to_owned())));
            for above in lowest.into_iter().chain(domain) {
                graph.add_edge(above, node, ());
            }
        }
        Self { graph }
    }

    pub fn graph(&self) -> &DiGraph<Place, ()> {
        &self.graph
    }

    /// From the lowest level up. Of switches with the same nodes below them, such as spines, only the first is listed.
    pub fn groups(&self) -> Vec<NodeGroup> {
        let mut groups: Vec<NodeGroup> = Vec::new();
        // By vertex: its place in `groups`, and its own level.
        let mut found: Vec<Option<(usize, usize)>> = vec![None; self.graph.node_count()];
        let mut known: FxHashMap<(bool, Vec<u32>), usize> = FxHashMap::default();
        let mut walk = DfsPostOrder::empty(&self.graph);
        let is_node = |vertex: &NodeIndex| matches!(self.graph[*vertex], Place::Node(_));
        for top in self.graph.node_indices().filter(|vertex| !is_node(vertex)) {
            if !walk.discovered.is_visited(&top) {
                walk.move_to(top);
            }
            while let Some(place) = walk.next(&self.graph) {
                if is_node(&place) {
                    continue;
                }
                let below =
                    self.graph.neighbors(place).filter_map(|child| found[child.index()]).sorted().dedup().collect_vec();
                let own = self.graph.neighbors(place).filter(is_node).map(|node| node.index() as u32);
                let mut nodes =
                    below.iter().flat_map(|(group, _)| &groups[*group].nodes).copied().chain(own).collect_vec();
                nodes.sort();
                nodes.dedup();
                let is_domain = matches!(self.graph[place], Place::Domain(_));
                let level = below.iter().map(|(_, level)| level + 1).max().unwrap_or(usize::from(!is_domain));
                let group = *known.entry((is_domain, nodes)).or_insert_with_key(|(_, nodes)| {
                    groups.push(NodeGroup { place, level, nodes: nodes.clone() });
                    groups.len() - 1
                });
                found[place.index()] = Some((group, level));
            }
        }
        groups.retain(|group| !group.nodes.is_empty());
        groups.sort_by_key(|group| group.level);
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Machine, Origin, Timestamp};

    fn groups(network: &Network, labels: &[&str]) -> Vec<String> {
        let report = |(at, labels): (usize, &&str)| {
            let name = format!("n{at}").parse().unwrap();
            let labels = labels.split(' ').filter_map(|label| label.split_once('=')).map(|(k, v)| (k.into(), v.into()));
            Report { labels: labels.collect(), ..Report::new(name, Origin::Measured, Timestamp(0), Machine::default()) }
        };
        let reports = labels.iter().enumerate().map(report).collect_vec();
        let hierarchy = Hierarchy::new(network, &reports.iter().map(Address::of).collect_vec());
        let line = |group: &NodeGroup| format!("{} {} {:?}", group.level, hierarchy.graph()[group.place], group.nodes);
        hierarchy.groups().iter().map(line).sorted().collect()
    }

    #[test]
    fn a_rack_s_name_holds_only_within_its_zone() {
        let labels =
            ["rack=r1 zone=a team=x", "rack=r2 zone=a", "rack=r1 topology.kubernetes.io/zone=b accelerator=h100"];
        let expected = ["1 rack r1 [0]", "1 rack r1 [2]", "1 rack r2 [1]", "2 zone a [0, 1]"];
        assert_eq!(groups(&Network::default(), &labels), expected);
    }

    #[test]
    fn like_spines_count_once_and_a_loop_ends() {
        let switch = |name: &str, switches: &[&str], nodes: &[&str]| NetworkSwitch {
            name: name.into(),
            switches: switches.iter().map(ToString::to_string).collect(),
            nodes: nodes.iter().map(|name| name.parse().unwrap()).collect(),
        };
        let switches = vec![
            switch("s1", &["l1", "l2"], &[]),
            switch("s2", &["l1", "l2", "s2"], &[]),
            switch("l1", &[], &["n0", "absent"]),
            switch("l2", &[], &["n1"]),
        ];
        let network = Network { switches, blocks: vec![("b".into(), vec!["n1".parse().unwrap()])], notes: Vec::new() };
        let expected = ["0 NVLink domain b [1]", "1 switch l1 [0]", "1 switch l2 [1]", "2 switch s1 [0, 1]"];
        assert_eq!(groups(&network, &["", ""]), expected);
    }
}
