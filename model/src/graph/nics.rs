//! Which NIC each GPU should use.

use std::cmp::Reverse;

use super::{Graph, NodeIndex, PathClass, Vertex};
use crate::{Gpu, Machine, Nic};

impl Graph {
    /// A port that is down is never chosen, nor one without RDMA while another has it.
    pub(super) fn choose_nics(&mut self, machine: &Machine) {
        let up = |nic: &Nic| nic.up != Some(false);
        let any_rdma = machine.nics.iter().any(|nic| up(nic) && nic.rdma);
        let nic_at = |vertex| if let Vertex::Nic(place) = self.links[vertex] { Some((place, vertex)) } else { None };
        let usable = |(place, _): &(usize, _)| up(&machine.nics[*place]) && machine.nics[*place].rdma == any_rdma;
        let nics: Vec<(usize, NodeIndex)> = self.links.node_indices().filter_map(nic_at).filter(usable).collect();
        let mut users = vec![0_u16; machine.nics.len()];
        let nearest = |gpu: &Gpu| {
            let rank = |&(place, vertex): &(usize, NodeIndex)| {
                let nic = &machine.nics[place];
                let speed = nic.gbps.map_or(0, |gbps| (gbps.0 * 1e3) as u64);
                (self.nic_class(gpu, nic, vertex), Reverse(speed), users[place], place)
            };
            let (class, _, _, place) = nics.iter().map(rank).min()?;
            users[place] += 1;
            Some((place, class))
        };
        self.nearest_nics = machine.gpus.iter().map(nearest).collect();
    }

    fn nic_class(&self, gpu: &Gpu, nic: &Nic, nic_vertex: NodeIndex) -> PathClass {
        let vertex = Self::gpu_vertex(gpu.index);
        // A GPU that hangs from its CPU by another link still reaches a NIC on its own PCIe switch.
        let beside = gpu.switch.is_some() && gpu.switch == nic.switch && self.root(vertex) == self.root(nic_vertex);
        if beside { PathClass::Pix } else { self.tree_class(vertex, nic_vertex) }
    }
}
