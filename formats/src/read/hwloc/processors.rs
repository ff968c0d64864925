//! Sockets, cores and NUMA nodes.

use itertools::Itertools;
use lanemap_model::{Bytes, CpuSet, Machine, NumaId, NumaNode, Socket, Vendor, limits};
use roxmltree::Node;

use super::{info, objects};
use crate::read::ReadError;
use crate::read::xml::Element;

/// What the rest of the file needs to know about the NUMA nodes.
pub(super) struct Memory {
    /// In hwloc's logical order.
    pub listed: Vec<NumaId>,
    /// The nodes to which the kernel gives no CPUs: HBM, CXL or a GPU's memory.
    without_cpus: Vec<NumaId>,
}

pub(super) fn read(root: Node, machine: &mut Machine) -> Result<Memory, ReadError> {
    let socket_cpus = read_sockets(root, machine)?;
    let memory = read_numa_nodes(root, &socket_cpus, machine)?;
    let allowed = root.mask("allowed_cpuset")?;
    let present = CpuSet::union([&root.mask("cpuset")?, &allowed]);
    machine.allowed_cpus = (!allowed.is_empty() && allowed != present).then_some(allowed);
    Ok(memory)
}

fn read_sockets(root: Node, machine: &mut Machine) -> Result<Vec<CpuSet>, ReadError> {
    let mut packages: Vec<Node> = objects(root, &["Package", "Socket"]).take(limits::NUMA_NODES + 1).collect();
    if packages.is_empty() {
        packages.push(root);
    }
    let mut cores_seen = 0;
    let mut socket_cpus = Vec::new();
    for package in packages {
        package.fits(socket_cpus.len(), "sockets", limits::NUMA_NODES)?;
        let has_cores = objects(package, &["Core"]).next().is_some();
        let mut cores = Vec::new();
        for core in objects(package, if has_cores { &["Core"] } else { &["PU"] }) {
            core.fits(cores_seen, "cores", limits::CORES)?;
            cores_seen += 1;
            cores.push(core.mask("cpuset")?);
        }
        machine.sockets.push(Socket { cores });
        socket_cpus.push(CpuSet::union([&package.mask("cpuset")?, &package.mask("complete_cpuset")?]));
    }
    Ok(socket_cpus)
}

fn read_numa_nodes(root: Node, socket_cpus: &[CpuSet], machine: &mut Machine) -> Result<Memory, ReadError> {
    let mut found: Vec<(Node, NumaNode, CpuSet)> = Vec::new();
    // Format 1 lists no node on a machine that has only one.
    let implied = objects(root, &["NUMANode"]).next().is_none().then_some(root);
    for object in objects(root, &["NUMANode"]).chain(implied) {
        object.fits(found.len(), "NUMA nodes", limits::NUMA_NODES)?;
        let id = NumaId(if implied.is_some() { 0 } else { object.required("os_index")? });
        if found.iter().any(|(_, node, _)| node.id == id) {
            return Err(object.error(format!("{id} is listed twice")));
        }
        let cpus = object.mask("cpuset")?;
        let near = CpuSet::union([&cpus, &object.mask("complete_cpuset")?]);
        let sockets = socket_cpus.iter().positions(|socket| !socket.intersection(&near).is_empty());
        let node = NumaNode {
            id,
            cpus,
            socket: sockets.exactly_one().ok().and_then(|place| place.try_into().ok()),
            memory_bytes: object.optional("local_memory")?.map(Bytes),
            gpu_memory: object.attribute("subtype") == Some("GPUMemory"),
            distances: Vec::new(),
        };
        found.push((object, node, near));
    }
    let listed = found.iter().map(|(_, node, _)| node.id).collect();
    // hwloc leaves out a size of zero.
    let unstated = found.iter().any(|(_, node, _)| node.memory_bytes.is_some()).then_some(Bytes(0));

    // hwloc lends a node without CPUs those nearest to it. Their owner is the smallest plain node that has them.
    let special = |object: &Node| object.attribute("subtype").is_some_and(|subtype| subtype != "DRAM");
    found.sort_by_key(|(object, node, near)| (special(object), near.len(), node.id));
    let mut owned = CpuSet::default();
    let mut without_cpus = Vec::new();
    for (_, mut node, near) in found {
        if node.gpu_memory || near.intersection(&owned) == near {
            node.cpus = CpuSet::default();
            without_cpus.push(node.id);
        } else {
            owned = CpuSet::union([&owned, &near]);
        }
        node.memory_bytes = node.memory_bytes.or(unstated);
        machine.numa_nodes.push(node);
    }
    machine.numa_nodes.sort_by_key(|node| node.id);
    Ok(Memory { listed, without_cpus })
}

impl Memory {
    /// The nodes local to a device: those of the nearest object above it that has any.
    pub fn local_to(&self, device: Node, nodes: &[NumaNode]) -> Result<Vec<NumaId>, ReadError> {
        let hosts = || nodes.iter().filter(|node| !self.without_cpus.contains(&node.id));
        for above in device.ancestors().filter(|object| object.has_attribute("cpuset")) {
            let (nodeset, cpus) = (above.mask("nodeset")?, above.mask("cpuset")?);
            let mut local = hosts().map(|node| node.id).filter(|id| nodeset.contains(id.0)).collect_vec();
            if local.is_empty() {
                // Format 1 leaves a node without memory out of every nodeset.
                local.extend(hosts().filter(|node| !node.cpus.intersection(&cpus).is_empty()).map(|node| node.id));
            }
            if !local.is_empty() {
                return Ok(local);
            }
        }
        Ok(Vec::new())
    }

    /// Older exports do not label a GPU's memory, but on POWER9 and Grace it is every node that has no CPUs.
    pub fn mark_gpu_memory(&self, topology: Node, machine: &mut Machine) {
        let coherent = matches!(info(topology, "Architecture"), Some("ppc64le" | "aarch64"))
            && machine.gpus.iter().any(|gpu| gpu.vendor == Vendor::Nvidia);
        for node in &mut machine.numa_nodes {
            node.gpu_memory |= coherent && self.without_cpus.contains(&node.id);
        }
    }
}
