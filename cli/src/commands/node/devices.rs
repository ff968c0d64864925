//! `lanemap devices`.

use itertools::Itertools;
use lanemap_agent::network::worker::export_gpu_memory;
use lanemap_formats::saved::{Saved, SavedNode};
use lanemap_model::{
    Bytes, CudaProperties, Gpu, GpuState, LinkEnd, Machine, MemoryErrors, Origin, PcieLink, Report, Vendor,
};
use lanemap_proto::v1::ListNodesRequest;

use super::{gpu_range, notes, title};
use crate::failure::{Failure, Result};
use crate::output::{self, Format, QUIET, paint, paragraphs, section, wrap};
use crate::runtime::{block_on, call};
use crate::source::{Need, Source};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Of many nodes, print each one's devices
    #[arg(long)]
    all: bool,
    /// Instead, start each idle GPU of this machine and try to export its memory as a dma-buf, as RDMA needs
    #[arg(long, exclusive = true)]
    dma_buf: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    source: Source,
}

impl Args {
    pub fn run(self) -> Result {
        if self.dma_buf {
            return try_dma_buf();
        }
        let connection = self.source.connect(Need::Declared)?;
        if !self.all && !self.format.json {
            let listed = call(connection.fleet().list_nodes(ListNodesRequest { nodes: self.source.nodes() }))?;
            if listed.nodes.len() > 1 {
                let hint = paint(QUIET, "Name one node for its devices. --all prints every node's.") + "\n";
                return output::print(&paragraphs([super::map::kinds(&listed), hint]));
            }
        }
        print(block_on(lanemap_proto::fetch_reports(&connection, self.source.nodes()))?, self.format)
    }
}

fn try_dma_buf() -> Result {
    let gpus = export_gpu_memory().map_err(Failure::usage)?;
    let line = |(gpu, export): &(_, _)| match export {
        Ok(size) => wrap("", &format!("{gpu}: exported {} as a dma-buf", Bytes(*size))),
        Err(why) => wrap("", &format!("{gpu}: not exported: {why}")),
    };
    output::print(&if gpus.is_empty() {
        "This machine has no GPU.\n".to_owned()
    } else {
        gpus.iter().map(line).join("")
    })
}

pub fn print(reports: Vec<Report>, format: Format) -> Result {
    if !format.json {
        return output::print(&paragraphs(reports.iter().map(describe)));
    }
    let declared =
        |report: Report| Report { transfers: vec![], groups: vec![], latencies: vec![], sweeps: vec![], ..report };
    let reports = reports.into_iter().map(declared).collect_vec();
    output::print_json(&Saved::new(reports.iter().map(|report| SavedNode { report, derived: () })))
}

fn describe(report: &Report) -> String {
    let machine = &report.machine;
    let summary = format!(": {}", lanemap_formats::draw::summary(machine));
    let head = match report.origin {
        // Nothing here is measured, on any machine.
        Origin::Measured => wrap("", &format!("{}{summary}", paint(output::HEADING, &report.name))),
        origin => title(&report.name, origin, &summary),
    };
    let models = machine.gpus.iter().map(|gpu| (gpu.vendor, &gpu.name)).unique();
    let gpus = models.map(|model| {
        describe_model(machine, &machine.gpus.iter().filter(|gpu| (gpu.vendor, &gpu.name) == model).collect_vec())
    });
    paragraphs([head].into_iter().chain(gpus).chain([super::map::host(machine), notes(&report.notes)]))
}

/// GPUs of one model. A property stands once where they agree, and else once for each value.
fn describe_model(machine: &Machine, gpus: &[&Gpu]) -> String {
    let known = gpus.iter().flat_map(|gpu| {
        properties(machine, gpu).into_iter().map(|(name, value)| (name, value.map(|value| (value, gpu.index))))
    });
    let known = known.collect_vec();
    let mut lines = String::new();
    for name in known.iter().map(|(name, _)| *name).unique() {
        let values = known.iter().filter(|(own, _)| *own == name).filter_map(|(_, value)| value.as_ref());
        let whose = values.map(|(value, gpu)| (value, *gpu)).into_group_map();
        for (place, (value, own)) in whose.iter().sorted_by_key(|(_, own)| own[0]).enumerate() {
            let label = paint(QUIET, format_args!("{:<22}", if place == 0 { name } else { "" }));
            let owners = if own.len() == gpus.len() { String::new() } else { gpu_range(own.iter().copied()) + ": " };
            lines += &wrap(&format!("  {label}{owners}"), value);
        }
    }
    let model = gpus.first().and_then(|gpu| gpu.name.as_deref()).unwrap_or_default();
    section(format!("{}  {model}", gpu_range(gpus.iter().map(|gpu| gpu.index))).trim_end(), lines)
}

/// The parts that are known, or `None` if none is.
fn listed(parts: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    Some(parts.into_iter().flatten().join(", ")).filter(|text| !text.is_empty())
}

fn properties(machine: &Machine, gpu: &Gpu) -> Vec<(&'static str, Option<String>)> {
    let state = gpu
        .state_reason
        .as_ref()
        .filter(|_| gpu.state != GpuState::Ok)
        .map(|reason| format!("{}: {reason}", gpu.state));
    let estimate = if gpu.cuda_cores_estimated { " (an estimate: the architecture is unknown)" } else { "" };
    let clocks = |sm: Option<u32>, memory: Option<u32>| {
        listed([sm.map(|mhz| format!("{mhz} MHz")), memory.map(|mhz| format!("memory {mhz} MHz"))])
    };
    let links = machine.peer_links.iter().filter(|link| link.joins(gpu.index));
    let links = links.map(|link| {
        let far = match link.to {
            LinkEnd::Gpu(other) => if other == gpu.index { link.gpu } else { other }.to_string(),
            LinkEnd::Fabric => "NVSwitch".to_owned(),
            LinkEnd::Cpu => "the CPU".to_owned(),
        };
        format!("{}{} to {far}", link.count.map(|count| format!("{count} x ")).unwrap_or_default(), link.kind)
    });
    let inactive =
        gpu.nvlinks_inactive.filter(|count| *count > 0).map(|count| format!("{count} NVLink ports inactive"));
    let vendor = gpu.vendor.to_string();
    let vendor = if gpu.vendor == Vendor::Other { vendor } else { vendor.to_uppercase() };
    let used = gpu.memory_used_bytes.map(|used| format!("{used} used"));
    let peers = gpu.peers.as_ref().map(|peers| match peers.len() {
        0 => "none".to_owned(),
        count if count + 1 == machine.gpus.len() => "every other GPU".to_owned(),
        _ => gpu_range(peers.iter().copied()),
    });
    let (units, cores_name) = match gpu.vendor {
        Vendor::Amd => ("Compute units", "Stream processors"),
        _ => ("Multiprocessors", "CUDA cores"),
    };
    let mut lines = vec![
        ("Vendor", Some(vendor)),
        ("State", state),
        ("UUID", gpu.uuid.clone()),
        ("Serial number", gpu.serial.clone()),
        ("Part number", gpu.part_number.clone()),
        ("VBIOS", gpu.vbios.clone()),
        ("PCI address", gpu.pci.map(|pci| pci.to_string())),
        ("Minor number", gpu.minor.map(|minor| minor.to_string())),
        ("Render node", gpu.render_minor.and(gpu.device_file())),
        ("Number in ROCm", gpu.kfd_node.map(|_| machine.ordinal(gpu).to_string())),
        ("Partition", gpu.partition.then(|| "yes, so its rates are not judged".to_owned())),
        ("NUMA node, declared", listed(gpu.numa.iter().map(|numa| Some(numa.0.to_string())))),
        ("Compute capability", gpu.compute_capability.map(|capability| capability.to_string())),
        ("Architecture", gpu.architecture.clone()),
        (units, gpu.sms.map(|sms| sms.to_string())),
        (cores_name, gpu.cuda_cores.map(|cores| format!("{cores}{estimate}"))),
        ("Highest clocks", clocks(gpu.clock_mhz, gpu.memory_clock_mhz)),
        ("Clocks under load", clocks(gpu.loaded_clock_mhz, gpu.loaded_memory_clock_mhz)),
        ("Memory", listed([gpu.memory_bytes.map(|bytes| bytes.to_string()), used])),
        ("Memory errors", gpu.memory_errors.and_then(memory_errors)),
        ("MIG", gpu.mig.then(|| "enabled".to_owned())),
        ("PCIe", pcie(&gpu.pcie)),
        ("Other links", listed(links.map(Some).chain([inactive]))),
        ("NVLink domain", gpu.fabric.clone()),
        ("Peer access to", peers),
    ];
    lines.extend(gpu.cuda.iter().flat_map(limits).map(|(name, value)| (name, Some(value))));
    lines
}

fn memory_errors(errors: MemoryErrors) -> Option<String> {
    listed([
        errors.uncorrected.map(|count| format!("{count} uncorrected")),
        errors.remap_pending.then(|| "a remap is pending".to_owned()),
        errors.remap_failed.then(|| "a remap has failed".to_owned()),
    ])
}

fn pcie(link: &PcieLink) -> Option<String> {
    let known = |pcie: lanemap_model::Pcie, what: &str| (pcie != Default::default()).then(|| format!("{pcie} {what}"));
    listed([
        known(link.current, if link.under_load { "under load" } else { "now (idle links slow down)" }),
        known(link.device, "at most"),
        known(link.slot, "slot"),
        link.declared_gbps.filter(|_| link.current == Default::default()).map(|gbps| format!("{gbps} declared")),
        link.replays.map(|count| format!("{count} replays")),
    ])
}

fn limits(cuda: &CudaProperties) -> [(&'static str, String); 12] {
    let yes = |is: bool| if is { "yes" } else { "no" }.to_owned();
    let (per_block, per_sm) = (cuda.shared_memory_per_block_bytes, cuda.shared_memory_per_sm_bytes);
    [
        ("Memory bus", format!("{} bits", cuda.memory_bus_bits)),
        ("L2 cache", cuda.l2_cache_bytes.to_string()),
        ("Constant memory", cuda.constant_memory_bytes.to_string()),
        ("Shared memory", format!("{per_block} a block, {per_sm} a multiprocessor")),
        ("Warp size", cuda.warp_size.to_string()),
        (
            "Most threads",
            format!("{} a block, {} a multiprocessor", cuda.max_threads_per_block, cuda.max_threads_per_sm),
        ),
        ("Largest block", cuda.max_block.iter().join(" x ")),
        ("Largest grid", cuda.max_grid.iter().join(" x ")),
        ("Copy engines", cuda.copy_engines.to_string()),
        ("Managed memory", yes(cuda.managed_memory)),
        ("Unified addressing", yes(cuda.unified_addressing)),
        ("Maps host memory", yes(cuda.maps_host_memory)),
    ]
}
