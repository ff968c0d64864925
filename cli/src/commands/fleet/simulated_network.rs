//! The network that a coordinator simulates for its simulated nodes.

use itertools::Itertools;
use lanemap_agent::sim::fabric::{Fabric, FabricDefect, FabricFault, FabricSpec};
use lanemap_coordinator::simulator::{SimulatedNetwork, SimulatedNode};
use lanemap_model::NodeName;
use lanemap_model::network::{Absence, NodePorts, Reply, Step};
use strum::VariantArray;

const RAILS: u16 = 8;
/// Of nodes that name no rack.
const RACK_NODES: usize = 8;
/// No spine has ports for more racks' leaves, and a survey probes between every two leaves of one.
const MOST_RACKS_IN_TWO_TIERS: usize = 16;
const POD_RACKS: usize = 8;

/// Checks an agent's `--network-fault`.
pub fn parse_fault(text: &str) -> Result<String, String> {
    let fault = format!("node/{text}").parse::<FabricFault>().ok().filter(|fault| fault.rail.0 < RAILS);
    fault.map(|_| text.to_owned()).ok_or_else(|| {
        let kinds = FabricDefect::VARIANTS.iter().join(", ");
        format!("write a rail under {RAILS} and a kind, such as 2:dead or 0:slow-send=0.7; the kinds are {kinds}")
    })
}

pub fn build(nodes: &[SimulatedNode]) -> Result<Box<dyn SimulatedNetwork>, String> {
    let mut racks = Vec::new();
    let by_label = nodes.iter().map(|node| (&node.rack, node.name.clone())).into_group_map();
    for (label, names) in by_label.into_iter().sorted() {
        let size = if label.is_some() { names.len() } else { RACK_NODES };
        racks.extend(names.chunks(size).map(<[NodeName]>::to_vec));
    }
    let racks_per_pod = (racks.len() > MOST_RACKS_IN_TWO_TIERS).then_some(POD_RACKS);
    let mut fabric = Fabric::new(FabricSpec { racks, racks_per_pod, rails: RAILS, ..FabricSpec::default() });
    for (node, fault) in nodes.iter().flat_map(|node| node.faults.iter().map(|fault| (&node.name, fault))) {
        let fault: FabricFault = format!("{node}/{fault}").parse().map_err(|error| format!("{error}"))?;
        fabric.inject(&fault).map_err(|error| error.to_string())?;
    }
    Ok(Box::new(Simulated(fabric)))
}

struct Simulated(Fabric);

impl SimulatedNetwork for Simulated {
    fn ports(&self) -> Vec<NodePorts> {
        self.0.node_ports()
    }

    fn answer(&mut self, steps: Vec<(NodeName, Step)>) -> Vec<(NodeName, Result<Reply, Absence>)> {
        self.0.answer(steps)
    }
}
