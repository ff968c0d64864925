//! A report's figures, as tables and matrices.

use std::collections::HashMap;

use itertools::{Itertools, iproduct};
use lanemap_health::{Part, Severity, Verdict};
use lanemap_model::{
    Direction, Endpoint, Engine, Flow, Gap, Gpu, GpuIndex, Initiator, Latency, Load, NumaId, Report, Route,
};

use super::grid::{Cell, Grade, Grid, LEGEND};
use crate::output::{QUIET, Table, or_dash, paint, paragraphs, section};

type Latencies<'a> = HashMap<(GpuIndex, Endpoint), &'a Latency>;

pub fn every_table(report: &Report) -> String {
    let latencies = report.latencies.iter().map(|latency| ((latency.from, latency.to), latency)).collect();
    let (alone, all_gpus) = ([Load::Alone, Load::Duplex], [Load::AllGpus, Load::AllGpusDuplex]);
    let titled = |(heading, grid): (&str, Grid)| (heading.to_owned(), grid);
    let of_gpus = [
        ("Host links, GB/s (in: to the GPU; out: from it)", host_links(report, alone, Some(&latencies))),
        ("Host links with all GPUs copying, GB/s", host_links(report, all_gpus, None)),
        ("Inside each GPU, GB/s", inside(report)),
    ];
    let others = [
        ("Peer latency, ns (the row reads the column's memory)", peer_latencies(report, &latencies)),
        ("Host memory copied by CPUs, GB/s (row to column)", host_memory(report)),
    ];
    let grids = of_gpus.map(titled).into_iter().chain(peers(report)).chain(others.map(titled));
    paragraphs([draw(report, &grids.collect_vec()), section("FP32 arithmetic, verified", fp32(report))])
}

/// Host to GPU, the first peer matrix, and any other that shows something new of a GPU that has no finding itself.
pub fn main_matrices(report: &Report, verdict: &Verdict) -> String {
    let is_sick =
        |gpu: &Gpu| verdict.findings.iter().any(|it| it.part == Part::Gpu(gpu.index) && it.severity > Severity::Info);
    let sick = report.machine.gpus.iter().map(is_sick).collect_vec();
    let mut shown = Vec::new();
    for (heading, grid) in peers(report) {
        if shown.is_empty() || shows_something_new(&grid, &shown, &sick) {
            shown.push((heading, grid));
        }
    }
    shown.insert(0, ("Host to GPU, GB/s".to_owned(), host_to_gpus(report)));
    draw(report, &shown)
}

fn draw(report: &Report, grids: &[(String, Grid)]) -> String {
    let tables = paragraphs(grids.iter().map(|(heading, grid)| section(heading, grid.render())));
    let needs_legend = grids.iter().any(|(_, grid)| grid.needs_legend());
    let legend = if needs_legend { paint(QUIET, LEGEND) + "\n" } else { String::new() };
    tables + &legend + &verification(report)
}

fn verification(report: &Report) -> String {
    let rates = report.transfers.iter().filter_map(|transfer| transfer.figure.rate());
    match (rates.clone().filter(|rate| rate.verified).count(), rates.filter(|rate| !rate.verified).count()) {
        (0, 0) => String::new(),
        (_, 0) => "The data behind every rate was verified.\n".to_owned(),
        (0, _) => "The data behind these rates was not verified.\n".to_owned(),
        (verified, not) => format!("The data behind {not} of {} rates was not verified.\n", verified + not),
    }
}

/// A GPU, a NUMA node, and whether another tool's file left that node to be assumed.
type HostLink = (GpuIndex, NumaId, bool);

fn measured_host_links(report: &Report, loads: &[Load]) -> impl Iterator<Item = HostLink> {
    let transfers = report.transfers.iter().filter(|transfer| loads.contains(&transfer.load));
    transfers.filter_map(|t| t.flow.route.as_host().map(|(numa, gpu, _)| (gpu, numa, t.numa_assumed)))
}

/// By copy engine, where that was measured.
fn host_to_gpus(report: &Report) -> Grid {
    let links = measured_host_links(report, &[Load::Alone]).collect_vec();
    // Each GPU's assumed node may be another, but they share one row.
    let row_of = |&(_, numa, assumed): &HostLink| (!assumed).then_some(numa);
    let rows = links.iter().map(row_of).sorted().dedup().collect_vec();
    let cell = |gpu: GpuIndex, row: &Option<NumaId>| {
        let (_, numa, _) = links.iter().find(|link| link.0 == gpu && row_of(link) == *row)?;
        let by = |engine| report.transfer(Flow::new(Route::new(*numa, gpu), engine), Load::Alone);
        Engine::ON_GPU.into_iter().find_map(by)
    };
    let column = |gpu: GpuIndex| (gpu.to_string(), rows.iter().map(|row| cell(gpu, row).into()).collect());
    Grid {
        rows: rows.iter().map(|row| row.map_or("host".to_owned(), |numa| numa.to_string())).collect(),
        columns: report.machine.gpus.iter().map(|gpu| column(gpu.index)).collect(),
        is_matrix: true,
    }
}

fn host_links(report: &Report, loads: [Load; 2], latencies: Option<&Latencies>) -> Grid {
    let from_latencies = report.latencies.iter().filter(|_| latencies.is_some());
    let from_latencies =
        from_latencies.filter_map(|latency| Some((latency.from, latency.to.numa()?, latency.numa_assumed)));
    let links = measured_host_links(report, &loads).chain(from_latencies).sorted().dedup().collect_vec();

    let directions = [(Direction::ToGpu, "in"), (Direction::ToHost, "out")];
    let columns = iproduct!(loads.into_iter().zip(["", "duplex"]), Engine::ON_GPU, directions);
    let columns = columns.map(|((load, manner), engine, (direction, word))| {
        let cell = |&(gpu, numa, _)| report.transfer(Flow::new(Route::host(numa, gpu, direction), engine), load).into();
        (format!("{manner}\n{engine}\n{word}"), links.iter().map(cell).collect())
    });
    let mut columns = columns.collect_vec();
    if let Some(latencies) = latencies {
        let cell = |&(gpu, numa, _): &HostLink| latencies.get(&(gpu, numa.into())).copied().into();
        columns.push(("\nlatency\nns".to_owned(), links.iter().map(cell).collect()));
    }
    let label = |&(gpu, numa, assumed): &HostLink| {
        if assumed { format!("{gpu} host") } else { format!("{gpu} {numa}") }
    };
    Grid { rows: links.iter().map(label).collect(), columns, is_matrix: false }
}

fn inside(report: &Report) -> Grid {
    let column = |gpu: &Gpu| {
        let cell = |engine| report.transfer(Flow::new(Route::new(gpu.index, gpu.index), engine), Load::Alone).into();
        (gpu.index.to_string(), Engine::ON_GPU.map(cell).to_vec())
    };
    let rows = Engine::ON_GPU.iter().map(Engine::to_string).collect();
    Grid { rows, columns: report.machine.gpus.iter().map(column).collect(), is_matrix: true }
}

fn fp32(report: &Report) -> String {
    let mut table = Table::new(["", ">TFLOP/s", ">Clock, MHz", ">Of cores x clock"]);
    let measured = report.machine.gpus.iter().filter_map(|gpu| Some((gpu, gpu.fp32?))).collect_vec();
    for (gpu, fp32) in &measured {
        let share = gpu.fp32_peak(fp32.clock_mhz).map(|peak| format!("{:.0}%", fp32.tflops / peak * 100.0));
        table.row([gpu.index.to_string(), format!("{:.1}", fp32.tflops.0), fp32.clock_mhz.to_string(), or_dash(share)]);
    }
    if measured.is_empty() { String::new() } else { table.to_string() }
}

fn matrix<End: Copy + ToString>(ends: &[End], cell: impl Fn(End, End) -> Cell) -> Grid {
    let column = |&to: &End| (to.to_string(), ends.iter().map(|&from| cell(from, to)).collect());
    let rows = ends.iter().map(End::to_string).collect();
    Grid { rows, columns: ends.iter().map(column).collect(), is_matrix: true }
}

fn peer_matrix(report: &Report, cell: impl Fn(GpuIndex, GpuIndex) -> Cell) -> Grid {
    let gpus = report.machine.gpus.iter().map(|gpu| gpu.index).collect_vec();
    matrix(&gpus, |from, to| if from == to { Cell::Empty } else { cell(from, to) })
}

/// One for each way of copying that was measured.
fn peers(report: &Report) -> Vec<(String, Grid)> {
    let initiators = [(Initiator::Source, "write"), (Initiator::Destination, "read")];
    let matrices =
        iproduct!([Load::Alone, Load::Duplex], Engine::ON_GPU, initiators).map(|(load, engine, (initiator, verb))| {
            let grid = peer_matrix(report, |from, to| {
                let flow = Flow::peer(from, to, engine, initiator);
                let direct = report.transfer(flow, load).filter(|direct| direct.figure.gap() != Some(Gap::Unsupported));
                direct.or_else(|| report.transfer(Flow { through_host: true, ..flow }, load)).into()
            });
            (format!("Peer links, GB/s (row to column): {engine} {verb}, {load}"), grid)
        });
    matrices.filter(|(_, grid)| !grid.is_empty()).collect()
}

/// A slow or failed cell that looked fine in every matrix so far.
fn shows_something_new(grid: &Grid, shown: &[(String, Grid)], sick: &[bool]) -> bool {
    let earlier = shown.iter().map(|(_, grid)| grid.grades().concat()).collect_vec();
    let is_explained = |at: usize| sick[at / sick.len()] || sick[at % sick.len()];
    grid.grades().concat().iter().enumerate().any(|(at, grade)| match grade {
        _ if is_explained(at) => false,
        Grade::Failed => earlier.iter().all(|cells| cells[at] != Grade::Failed),
        Grade::Slow => earlier.iter().all(|cells| cells[at] == Grade::Fine),
        Grade::Fine | Grade::Slowish => false,
    })
}

fn peer_latencies(report: &Report, latencies: &Latencies) -> Grid {
    peer_matrix(report, |from, to| latencies.get(&(from, to.into())).copied().into())
}

fn host_memory(report: &Report) -> Grid {
    let nodes = report.machine.host_nodes().map(|node| node.id).collect_vec();
    matrix(&nodes, |from, to| report.transfers_on(Route::new(from, to)).first().into())
}
