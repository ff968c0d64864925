//! The fleet's network, arranged for choosing nodes.

use std::hash::BuildHasher;

use itertools::Itertools;
use lanemap_model::network::{Address, Hierarchy, Network};
use rustc_hash::FxBuildHasher;

use crate::fleet::View;

/// Levels above this one are not told apart when ranks are ordered.
const DEPTH: usize = 8;
const NOWHERE: u32 = u32::MAX;

#[derive(Debug)]
pub struct Group {
    /// `None` for the whole fleet.
    pub name: Option<String>,
    /// 0 for an NVLink domain.
    pub level: usize,
    /// Positions in the view, with neighbours next to each other.
    pub nodes: Vec<u32>,
}

#[derive(Debug)]
pub struct Layout {
    /// From the lowest level up, ending with the whole fleet.
    pub groups: Vec<Group>,
    /// By node: the first group that holds it at each level, from the highest down.
    pub paths: Vec<[u32; DEPTH]>,
    /// By node: a hash of its address.
    addresses: Vec<u64>,
}

impl Layout {
    pub fn new(network: &Network, view: &View) -> Self {
        let addresses = view.nodes().iter().map(|node| Address::of(&node.map.report)).collect_vec();
        let hierarchy = Hierarchy::new(network, &addresses);
        let found = hierarchy.groups();
        let mut paths = vec![[NOWHERE; DEPTH]; addresses.len()];
        for (number, group) in (0..).zip(&found).filter(|(_, group)| group.level < DEPTH) {
            for node in &group.nodes {
                let step = &mut paths[*node as usize][DEPTH - 1 - group.level];
                *step = number.min(*step);
            }
        }
        // An NVLink domain stays in one piece, even if it spans several switches.
        for group in found.iter().filter(|group| group.level == 0) {
            let first = paths[group.nodes[0] as usize];
            group.nodes.iter().for_each(|node| paths[*node as usize] = first);
        }
        // By length first, so that n9 comes before n10.
        let order = |node: &u32| (paths[*node as usize], addresses[*node as usize].node.as_str().len(), *node);
        let named = found.into_iter().map(|group| Group {
            name: Some(hierarchy.graph()[group.place].to_string()),
            level: group.level,
            nodes: group.nodes,
        });
        let whole = Group { name: None, level: usize::MAX, nodes: (0..addresses.len() as u32).collect() };
        let mut groups = named.chain([whole]).collect_vec();
        groups.iter_mut().for_each(|group| group.nodes.sort_by_key(order));
        Self { groups, addresses: addresses.iter().map(|address| FxBuildHasher.hash_one(address)).collect(), paths }
    }

    /// Whether these nodes of `view` still stand where they did.
    pub fn fits(&self, view: &View, mut positions: impl Iterator<Item = usize>) -> bool {
        let is_same =
            |at: usize| self.addresses[at] == FxBuildHasher.hash_one(Address::of(&view.nodes()[at].map.report));
        self.addresses.len() == view.nodes().len() && positions.all(is_same)
    }
}
