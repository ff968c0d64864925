//! What a simulated machine really is, read from its capacities and never from a trial.

use itertools::Itertools;
use lanemap_model::{Direction, Gbps, GpuIndex, NumaId, SwitchId};
use strum::VariantArray;

use super::Blueprint;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Uplink(SwitchId),
    /// A node's memory, with the GPUs of that node.
    Memory(NumaId),
    /// The link between this node's socket and another, with the GPUs of the other.
    Sockets(NumaId),
}

#[derive(Debug, Clone, PartialEq)]
pub struct TrueLimit {
    pub place: Place,
    pub gpus: Vec<GpuIndex>,
    pub direction: Direction,
    pub gbps: Gbps,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Truth {
    /// By GPU.
    pub homes: Vec<NumaId>,
    /// Every link or memory that host copies of two or more GPUs cross, whether or not they can fill it.
    pub limits: Vec<TrueLimit>,
}

impl Truth {
    pub(super) fn of(machine: &Blueprint) -> Self {
        let declared = &machine.declared;
        let all = || declared.gpus.iter().map(|gpu| gpu.index);
        let mut limits = Vec::new();
        for &direction in Direction::VARIANTS {
            let mut add = |place, gpus, gbps| limits.push(TrueLimit { place, gpus, direction, gbps });
            for (switch, uplink) in declared.switches.iter().zip(&machine.uplinks) {
                let behind = all().filter(|gpu| machine.switches_above(*gpu).contains(&switch.id));
                add(Place::Uplink(switch.id), behind.collect(), uplink.towards(direction));
            }
            for node in declared.host_nodes().map(|node| node.id) {
                add(Place::Memory(node), all().filter(|gpu| machine.home(*gpu) == node).collect(), machine.memory);
                let by_socket = all().into_group_map_by(|gpu| machine.socket(machine.home(*gpu)));
                for (_, far) in by_socket.into_iter().filter(|(socket, _)| *socket != machine.socket(node)).sorted() {
                    add(Place::Sockets(node), far, machine.socket_link);
                }
            }
        }
        limits.retain(|limit| limit.gpus.len() > 1);
        Self { homes: machine.homes.clone(), limits }
    }
}
