//! Which NUMA node each GPU belongs with.

use itertools::Itertools;
use smallvec::SmallVec;

use crate::infer::{Inferred, Locality};
use crate::{Gpu, Machine, NumaId, keywords};

keywords! {
    /// Why a GPU's home is what it is.
    pub enum Preference {
        /// It is measurably nearer than other nodes.
        Measured,
        /// Several nodes were measured, and none is nearer.
        NoneMeasurable,
        Declared,
        /// The machine has no other.
        OnlyNode,
        Unknown,
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Home {
    /// The node to take memory from. GPUs with several equal candidates are spread over them.
    pub numa: Option<NumaId>,
    /// Every node that is as good as far as is known.
    pub candidates: SmallVec<[NumaId; 4]>,
    pub preference: Preference,
    /// The declared node, where measurements contradict it.
    pub overruled: Option<NumaId>,
    /// Something ties it to some nodes rather than others.
    pub(super) located: bool,
}

/// Nodes with both memory and CPUs, or with memory alone if the source lists no such node.
fn usable_nodes(machine: &Machine) -> SmallVec<[NumaId; 4]> {
    let any_cpus = machine.host_nodes().any(|node| !node.cpus.is_empty());
    machine.host_nodes().filter(|node| !any_cpus || !node.cpus.is_empty()).map(|node| node.id).collect()
}

/// The usable memory nearest to each of a device's declared nodes; empty if that singles nothing out.
pub(super) fn declared_nodes(machine: &Machine, declared: &[NumaId]) -> SmallVec<[NumaId; 4]> {
    let usable = usable_nodes(machine);
    let mut nodes: SmallVec<[NumaId; 4]> = declared.iter().copied().filter(|id| usable.contains(id)).collect();
    if nodes.is_empty() {
        let on_host = declared.iter().filter(|id| machine.numa_node(**id).is_some_and(|node| !node.gpu_memory));
        nodes.extend(on_host.filter_map(|id| machine.nearest_memory(*id)));
    }
    nodes.sort_unstable();
    nodes.dedup();
    if usable.len() == 1 {
        return usable;
    }
    if nodes == usable { SmallVec::new() } else { nodes }
}

fn home(machine: &Machine, gpu: &Gpu, locality: &Locality) -> Home {
    let usable = usable_nodes(machine);
    let above = machine.switches_from(gpu.switch).map(|switch| &switch.numa);
    let declared = std::iter::once(&gpu.numa).chain(above).map(|numa| declared_nodes(machine, numa));
    let declared = declared.into_iter().find(|nodes| !nodes.is_empty()).unwrap_or_default();
    let nearest: SmallVec<[NumaId; 4]> = match locality {
        Locality::Nearest(nodes) => usable.iter().copied().filter(|id| nodes.contains(id)).collect(),
        _ => SmallVec::new(),
    };
    let preference = match locality {
        _ if usable.len() == 1 => Preference::OnlyNode,
        _ if !nearest.is_empty() => Preference::Measured,
        Locality::NoPreference => Preference::NoneMeasurable,
        _ if declared.is_empty() => Preference::Unknown,
        _ => Preference::Declared,
    };
    let agreed: SmallVec<_> =
        declared.iter().copied().filter(|id| nearest.is_empty() || nearest.contains(id)).collect();
    let overruled = declared.first().copied().filter(|_| agreed.is_empty());
    let located = [agreed, nearest].into_iter().find(|nodes| !nodes.is_empty());
    Home { numa: None, located: located.is_some(), candidates: located.unwrap_or(usable), preference, overruled }
}

pub(super) fn homes(machine: &Machine, inferred: &Inferred) -> Vec<Home> {
    let localities = inferred.localities.iter().chain(std::iter::repeat(&Locality::Unmeasured));
    let mut homes =
        machine.gpus.iter().zip(localities).map(|(gpu, locality)| home(machine, gpu, locality)).collect_vec();
    for at in 0..homes.len() {
        let candidates = &homes[at].candidates;
        let alike = |homes: &[Home]| homes.iter().filter(|home| home.candidates == *candidates).count();
        let spread = candidates.get(alike(&homes[..at]) * candidates.len() / alike(&homes)).copied();
        homes[at].numa = spread.filter(|_| homes[at].preference != Preference::Unknown);
    }
    homes
}
