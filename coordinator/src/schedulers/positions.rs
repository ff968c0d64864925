//! The network as one tree, which is all that Slurm and Kueue can take.

use std::collections::HashMap;

use itertools::Itertools;
use lanemap_formats::schedulers::Position;
use lanemap_model::network::{Address, Hierarchy, Place};

use crate::fleet::{Fleet, Node, View};

pub(super) struct Positions<'a> {
    view: &'a View,
    /// By place in the view.
    positions: Vec<Position>,
}

impl<'a> Positions<'a> {
    /// Where two switches share only some of their nodes, the one with fewer is kept.
    pub fn of(fleet: &Fleet, view: &'a View) -> Self {
        let addresses = view.nodes().iter().map(|node| Address::of(&node.map.report)).collect_vec();
        let hierarchy = Hierarchy::new(&fleet.settings.network, &addresses);
        let groups = hierarchy.groups().into_iter().sorted_by_key(|group| group.nodes.len()).collect_vec();
        let mut positions = vec![Position::default(); addresses.len()];
        // By node: the largest group so far that holds it.
        let mut tops: Vec<Option<usize>> = vec![None; addresses.len()];
        let mut uses: HashMap<&str, usize> = HashMap::new();
        for (at, group) in groups.iter().enumerate() {
            let members = || group.nodes.iter().map(|node| *node as usize);
            let name = match &hierarchy.graph()[group.place] {
                Place::Switch(name) | Place::Label { value: name, .. } => name,
                Place::Domain(name) => {
                    members().for_each(|node| positions[node].domain = Some(name.clone()));
                    continue;
                }
                Place::Node(_) => continue,
            };
            let inside = members().filter_map(|node| tops[node]).counts();
            if inside.into_iter().all(|(top, count)| groups[top].nodes.len() == count) {
                // Two zones may each have a rack r1.
                let name = match *uses.entry(name).and_modify(|count| *count += 1).or_insert(1) {
                    1 => name.clone(),
                    count => format!("{name}_{count}"),
                };
                for node in members() {
                    positions[node].switches.insert(0, name.clone());
                    tops[node] = Some(at);
                }
            }
        }
        Self { view, positions }
    }

    pub fn position(&self, node: &Node) -> Position {
        self.view.position(node.name.as_str()).map(|at| self.positions[at].clone()).unwrap_or_default()
    }

    /// With its top switch repeated until it is as deep as any: Kueue passes over a node that lacks a level.
    pub fn levelled(&self, node: &Node) -> Position {
        let mut position = self.position(node);
        let depth = self.positions.iter().map(|it| it.switches.len()).max().unwrap_or(0);
        let tops = position.switches.first().cloned().map(|top| vec![top; depth - position.switches.len()]);
        position.switches.splice(..0, tops.unwrap_or_default());
        position
    }
}
