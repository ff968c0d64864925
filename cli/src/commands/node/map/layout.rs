//! The machine as declared: its GPUs, NUMA nodes and NICs.

use itertools::Itertools;
use lanemap_model::{Gpu, GpuState, Machine, NumaId, PcieLink};

use super::super::{or_dash, paragraphs};
use crate::output::{FAIL, Table, WARN, paint, wrap};

pub fn summary(machine: &Machine) -> String {
    let counted = |count: usize, thing: &str| format!("{count} {thing}{}", if count == 1 { "" } else { "s" });
    let unless_none = |count: usize, thing: &str| (count > 0).then(|| counted(count, thing));
    let parts = [
        Some(counted(machine.gpus.len(), "GPU")),
        unless_none(machine.numa_nodes.len(), "NUMA node"),
        unless_none(machine.nics.len(), "NIC"),
        unless_none(machine.nvswitches.unwrap_or(0).into(), "NVSwitch chip"),
        machine.driver_version.as_ref().map(|version| format!("driver {version}")),
        machine.virtual_machine.filter(|is| *is).map(|_| "a virtual machine".to_owned()),
    ];
    format!(": {}", parts.into_iter().flatten().join(", "))
}

fn nodes(numa: &[NumaId]) -> String {
    or_dash(Some(numa.iter().map(|numa| numa.0).collect::<lanemap_model::CpuSet>()).filter(|nodes| !nodes.is_empty()))
}

fn link(link: &PcieLink) -> String {
    or_dash(
        Some(link.working())
            .filter(|pcie| *pcie != Default::default())
            .map(|pcie| pcie.to_string())
            .or(link.declared_gbps.map(|gbps| gbps.to_string())),
    )
}

pub fn gpus(machine: &Machine) -> String {
    if machine.gpus.is_empty() {
        return String::new();
    }
    let state = |gpu: &Gpu| match gpu.state {
        GpuState::Ok => String::new(),
        state => paint(if state.is_failed() { FAIL } else { WARN }, state.to_string().replace('_', " ")),
    };
    let mut table = Table::new(["GPU", "Model", "PCI address", ">NUMA", "PCIe", ">Cores", ">Memory", ""]);
    for gpu in &machine.gpus {
        table.row([
            gpu.index.to_string(),
            or_dash(gpu.name.as_ref().map(|name| name.chars().take(32).collect::<String>())),
            or_dash(gpu.pci),
            nodes(&gpu.numa),
            link(&gpu.pcie),
            or_dash(gpu.cuda_cores.map(|cores| format!("{}{cores}", if gpu.cuda_cores_estimated { "~" } else { "" }))),
            or_dash(gpu.memory_bytes),
            state(gpu),
        ]);
    }
    let troubled = machine.gpus.iter().filter_map(|gpu| Some((gpu.state_reason.as_ref()?, gpu.index)));
    let by_reason = troubled.into_group_map().into_iter().sorted_by_key(|(_, gpus)| gpus[0]);
    let reasons = by_reason.map(|(reason, gpus)| wrap("", &format!("{}: {reason}", gpus.iter().join(", "))));
    let estimate = machine
        .gpus
        .iter()
        .any(|gpu| gpu.cuda_cores_estimated)
        .then_some("~ an estimate: the architecture is unknown\n");
    format!("{table}{}{}", estimate.unwrap_or_default(), reasons.format(""))
}

pub fn host(machine: &Machine) -> String {
    let mut numa = Table::new(["NUMA", ">Socket", ">Memory", "CPUs"]);
    for node in &machine.numa_nodes {
        let cpus = if node.gpu_memory {
            "none: a GPU's memory".to_owned()
        } else {
            or_dash(Some(&node.cpus).filter(|cpus| !cpus.is_empty()))
        };
        numa.row([node.id.to_string(), or_dash(node.socket), or_dash(node.memory_bytes), cpus]);
    }
    let allowed =
        machine.allowed_cpus.as_ref().map(|cpus| wrap("", &format!("The process could use only CPUs {cpus}.")));
    let mut nics = Table::new(["NIC", "PCI address", ">NUMA", "PCIe", ">Gb/s", ""]);
    for nic in &machine.nics {
        let remarks = [nic.rdma.then_some("RDMA"), (nic.up == Some(false)).then_some("down")];
        let gigabits = or_dash(nic.gbps.map(|gbps| (gbps.0 * 80.0).round() / 10.0));
        nics.row([
            nic.name.clone(),
            or_dash(nic.pci),
            nodes(&nic.numa),
            link(&nic.pcie),
            gigabits,
            remarks.iter().flatten().join(", "),
        ]);
    }
    let unless_empty = |is_empty: bool, text: String| if is_empty { String::new() } else { text };
    paragraphs([
        unless_empty(machine.numa_nodes.is_empty(), format!("{numa}{}", allowed.unwrap_or_default())),
        unless_empty(machine.nics.is_empty(), nics.to_string()),
    ])
}
