//! Rates and latencies as shaded tables.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use lanemap_model::{Direction, Endpoint, Engine, Figure, Gap, Initiator, Latency, Load, Origin, Transfer};
use maud::{Markup, html};

use super::scroller;
use crate::draw::scene::Scene;

/// As many as page.css has.
const SHADES: f64 = 8.0;
/// With more columns, cells are too small for their numbers, which move to their tooltips.
const MOST_NUMBERED: usize = 24;
/// A page cannot hold every table of a very large machine and stay quick.
const MOST_FURTHER_CELLS: usize = 12_000;

/// What a table is about. The usual tables come first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Subject {
    HostToGpu,
    GpuToHost,
    PeerWrite,
    PeerRead,
    Staged,
    InsideGpu,
    HostToHost,
}

impl Subject {
    pub fn of(flow: lanemap_model::Flow) -> Self {
        match (flow.route.as_host(), flow.route.as_peer()) {
            (Some((_, _, Direction::ToGpu)), _) => Self::HostToGpu,
            (Some(_), _) => Self::GpuToHost,
            (_, Some(_)) if flow.through_host => Self::Staged,
            (_, Some(_)) if flow.initiator == Initiator::Source => Self::PeerWrite,
            (_, Some(_)) => Self::PeerRead,
            _ if flow.route.from.gpu().is_some() => Self::InsideGpu,
            _ => Self::HostToHost,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::HostToGpu => "Host to GPU",
            Self::GpuToHost => "GPU to host",
            Self::PeerWrite => "GPU to GPU, written",
            Self::PeerRead => "GPU to GPU, read",
            Self::Staged => "GPU to GPU, through the host",
            Self::InsideGpu => "Inside each GPU",
            Self::HostToHost => "Between NUMA nodes",
        }
    }

    /// Tables of host copies all have the GPUs across, so that they line up.
    fn place(self, from: Endpoint, to: Endpoint) -> (Option<Endpoint>, Endpoint) {
        match self {
            Self::GpuToHost => (Some(to), from),
            Self::InsideGpu => (None, to),
            _ => (Some(from), to),
        }
    }
}

struct Cell {
    value: Result<f64, Gap>,
    text: String,
    tooltip: String,
    origin: Origin,
}

struct Table {
    title: String,
    subtitle: String,
    cells: BTreeMap<(Option<Endpoint>, Endpoint), Cell>,
}

pub fn all(scene: &Scene) -> Markup {
    let report = &scene.map.report;
    let kind = |it: &&Transfer| (Subject::of(it.flow), it.load, it.flow.engine);
    let kinds = report.transfers.iter().into_group_map_by(kind).into_iter().sorted_by_key(|(kind, _)| *kind);
    let says_something = |it: &&Transfer| it.figure.gap().is_none_or(Gap::is_failure);
    let (mut host, mut peer, mut rest, mut shown) = (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
    for ((subject, load, engine), transfers) in kinds.filter(|(_, transfers)| transfers.iter().any(says_something)) {
        let has_peers = shown.contains(&Subject::PeerWrite);
        let is_usual = subject <= Subject::PeerWrite || (subject <= Subject::Staged && !has_peers);
        let usual = if subject < Subject::PeerWrite { &mut host } else { &mut peer };
        let list = if is_usual && shown.insert(subject) { usual } else { &mut rest };
        list.push(rates(subject, load, engine, &transfers));
    }
    if !report.latencies.is_empty() {
        rest.push(latencies(&report.latencies));
    }
    let cells: usize = rest.iter().map(|table| table.cells.len()).sum();
    html! {
        @if !shown.is_empty() || !rest.is_empty() {
            h2 { "Bandwidth" }
            p.quiet { "One-way GB/s at the best sample. A stronger shade is a larger figure; ✗ marks a copy that failed." }
            div.figures {
                @if !host.is_empty() { div { @for table in &host { (table.draw()) } } }
                @for table in &peer { (table.draw()) }
            }
            @if cells > MOST_FURTHER_CELLS {
                p.quiet { (rest.len()) " more tables are too large to show; " code { "lanemap export csv" } " has them." }
            } @else if !rest.is_empty() {
                details id={ "more-" (report.name) } open[shown.is_empty()] {
                    summary { "Other engines, loads and latency (" (rest.len()) ")" }
                    div.figures { @for table in &rest { (table.draw()) } }
                }
            }
        }
    }
}

pub(super) fn engine_words(engine: Engine) -> &'static str {
    match engine {
        Engine::Copy => "copy engine",
        Engine::Kernel => "kernel",
        Engine::Cpu => "CPU",
    }
}

fn rates(subject: Subject, load: Load, engine: Engine, transfers: &[&Transfer]) -> Table {
    let cell = |it: &&Transfer| {
        let route = it.flow.route;
        let cell = match it.figure {
            Figure::Gap(gap) => Cell::lacking(gap, &route.to_string(), it.origin),
            Figure::Rate(rate) => {
                let assumed = if it.numa_assumed { "; the NUMA node is assumed" } else { "" };
                let tooltip = format!("{route}: {}, median {}{assumed}", rate.best, rate.median.number());
                Cell { value: Ok(rate.best.0), text: rate.best.number(), tooltip, origin: it.origin }
            }
        };
        (subject.place(route.from, route.to), cell)
    };
    let load = match load {
        Load::Alone => "alone",
        Load::Duplex => "both ways at once",
        Load::AllGpus => "all GPUs at once",
        Load::AllGpusDuplex => "all GPUs, both ways",
    };
    let is_square = !matches!(subject, Subject::HostToGpu | Subject::GpuToHost | Subject::InsideGpu);
    let subtitle = format!("{}{}, {load}", if is_square { "row to column, " } else { "" }, engine_words(engine));
    Table { title: subject.title().to_owned(), subtitle, cells: transfers.iter().map(cell).collect() }
}

fn latencies(latencies: &[Latency]) -> Table {
    let cell = |it: &Latency| {
        let what = format!("{} reading {}", it.from, it.to);
        let cell = it.ns.map_or_else(
            || Cell::lacking(it.gap.unwrap_or(Gap::NotAsked), &what, it.origin),
            |ns| Cell {
                value: Ok(ns.0),
                text: format!("{:.0}", ns.0),
                tooltip: format!("{what}: {ns}"),
                origin: it.origin,
            },
        );
        ((Some(it.from.into()), it.to), cell)
    };
    let subtitle = "ns for the row to read the column".to_owned();
    Table { title: "Latency".to_owned(), subtitle, cells: latencies.iter().map(cell).collect() }
}

impl Cell {
    fn lacking(gap: Gap, what: &str, origin: Origin) -> Self {
        let tooltip = format!("{what}: {}", gap.to_string().replace('_', " "));
        Self { value: Err(gap), text: if gap.is_failure() { "✗" } else { "–" }.to_owned(), tooltip, origin }
    }

    fn class(&self, most: f64) -> String {
        match self.value {
            Ok(value) => format!("h{:.0}", (value / most * (SHADES - 1.0)).round()),
            Err(gap) => if gap.is_failure() { "broken" } else { "lacking" }.to_owned(),
        }
    }
}

impl Table {
    fn draw(&self) -> Markup {
        let rows = self.cells.keys().map(|(row, _)| *row).dedup().collect_vec();
        let columns = self.cells.keys().map(|(_, column)| *column).sorted().dedup().collect_vec();
        let values = || self.cells.values().filter_map(|cell| Some((cell.value.ok()?, &cell.text)));
        let range = values().minmax_by(|a, b| a.0.total_cmp(&b.0)).into_option();
        let most = range.map_or(1.0, |(_, (most, _))| most);
        let is_dense = columns.len() > MOST_NUMBERED;
        let origins = self.cells.values().map(|cell| cell.origin).dedup().sorted().dedup().join(" and ");
        let table = html! {
            table.heat.dense[is_dense] {
                tr { td {} @for column in &columns { th scope="col" { (column) } } }
                @for row in rows {
                    tr {
                        th scope="row" { @if let Some(row) = row { (row) } @else { "GB/s" } }
                        @for column in &columns {
                            @if let Some(cell) = self.cells.get(&(row, *column)) {
                                td class=(cell.class(most)) title=(cell.tooltip) {
                                    @if !is_dense || cell.value.is_err() { (cell.text) }
                                }
                            } @else { td {} }
                        }
                    }
                }
            }
        };
        html! {
            figure.panel {
                figcaption {
                    strong { (self.title) } " "
                    span.quiet {
                        (self.subtitle) ", " (origins)
                        @if let Some(((_, least), (_, most))) = range.filter(|_| is_dense) { ", " (least) " to " (most) }
                    }
                }
                (scroller(&self.title, table))
            }
        }
    }
}
