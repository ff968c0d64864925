//! A node's graph and figures, sorted into the sets that can be compared with each other.

use itertools::Itertools;
use lanemap_model::graph::{Graph, PathClass, Vertex};
use lanemap_model::{
    Bandwidth, Direction, Engine, Flow, Gpu, GpuIndex, GpuSet, GpuState, Initiator, Load, Machine, Origin, PcieLink,
    PcieSwitch, Rate, Report, Transfer,
};
use rustc_hash::FxHashMap;

use super::Expected;
use crate::{Reference, Status, Thresholds};

#[derive(Debug, Clone, Copy)]
pub struct Reading {
    pub flow: Flow,
    /// `Alone`, unless the source has only duplex figures.
    pub load: Load,
    pub rate: Rate,
    pub origin: Origin,
    /// The GPUs at its ends; the same one twice unless it is a copy between two.
    pub from: GpuIndex,
    pub to: GpuIndex,
}

impl Reading {
    pub fn of(transfer: &Transfer) -> Option<Self> {
        let Transfer { flow, load, origin, .. } = *transfer;
        let (from, to) = (flow.route.from.gpu(), flow.route.to.gpu());
        Some(Self { flow, load, rate: *transfer.figure.clean_rate()?, origin, from: from.or(to)?, to: to.or(from)? })
    }

    /// A slow link is slow in every sample. Other traffic leaves them scattered.
    pub fn is_steady(&self, thresholds: &Thresholds) -> bool {
        self.rate.median >= self.rate.best * thresholds.steady_ratio
    }

    /// Whether it rests on enough samples to fail a node. Another tool's figure already sums up its own repeats.
    pub fn is_confirmed(&self, thresholds: &Thresholds) -> bool {
        let is_agreeing_pair = self.rate.samples == 2 && self.rate.spread <= Rate::AGREEMENT;
        let samples = if is_agreeing_pair { 3 } else { self.rate.samples };
        self.origin == Origin::Imported || samples >= thresholds.min_samples
    }

    pub fn direction(&self) -> Option<Direction> {
        self.flow.route.as_host().map(|(_, _, direction)| direction)
    }

    pub fn pair(&self) -> (GpuIndex, GpuIndex) {
        (self.from.min(self.to), self.from.max(self.to))
    }
}

/// What makes copies between GPUs comparable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerClass {
    pub through_host: bool,
    /// As it is declared, since a sick link changes the path that copies take.
    pub path: PathClass,
    /// The count and the whole GB/s of the NVLinks or XGMI links that it is declared to use.
    pub links: Option<(Option<u16>, Option<u32>)>,
    pub initiator: Initiator,
    pub engine: Engine,
    ends: [usize; 2],
}

pub struct Context<'a> {
    pub report: &'a Report,
    pub machine: &'a Machine,
    pub thresholds: &'a Thresholds,
    pub graph: &'a Graph,
    /// A failed GPU has its finding already, and a busy one's rates say nothing about its links.
    pub judged: GpuSet,
    /// By GPU: the first GPU of the same model.
    models: Vec<usize>,
    /// By GPU: the first GPU of the same model that is fitted with as fast a way to the host.
    kinds: Vec<usize>,
    /// Each GPU's best NUMA node, for each direction and engine, with identical GPUs next to each other.
    pub host: Vec<Reading>,
    /// Copies inside one GPU, with identical GPUs next to each other.
    pub inside: Vec<Reading>,
    pub peers: Vec<(PeerClass, Vec<Reading>)>,
}

impl<'a> Context<'a> {
    pub fn new(report: &'a Report, graph: &'a Graph, thresholds: &'a Thresholds) -> Self {
        let machine = &report.machine;
        let first_of_model =
            |gpu: &Gpu| machine.gpus.iter().take_while(|it| (it.vendor, &it.name) != (gpu.vendor, &gpu.name)).count();
        let models = machine.gpus.iter().map(first_of_model).collect();
        let judged = machine.gpus.iter().filter(|gpu| !gpu.state.is_failed() && gpu.state != GpuState::Busy);
        let judged = judged.map(|gpu| gpu.index).collect();
        let (kinds, host, inside, peers) = Default::default();
        let mut context = Self { report, machine, thresholds, graph, judged, models, kinds, host, inside, peers };
        context.kinds = context.kinds();
        context.gather(Load::Alone);
        if context.host.is_empty() && context.peers.is_empty() {
            context.gather(Load::Duplex);
        }
        context
    }

    fn gather(&mut self, load: Load) {
        let (mut host, mut inside) = (Vec::new(), std::mem::take(&mut self.inside));
        let mut peers: FxHashMap<PeerClass, Vec<Reading>> = FxHashMap::default();
        let rated = self.judged - self.machine.unrated_gpus();
        for reading in self.report.transfers.iter().filter(|transfer| transfer.load == load).filter_map(Reading::of) {
            if !rated.contains(reading.from) || !rated.contains(reading.to) {
                continue;
            }
            if self.graph.impossible_rates().iter().any(|it| it.route == reading.flow.route) {
                continue;
            }
            if reading.from != reading.to {
                peers.entry(self.peer_class(&reading)).or_default().push(reading);
            } else if reading.direction().is_some() {
                host.push(reading);
            } else if load == Load::Alone {
                inside.push(reading);
            }
        }
        let key = |reading: &Reading| (self.host_class(reading), reading.from);
        host.sort_unstable_by(|a, b| key(a).cmp(&key(b)).then(b.rate.best.total_cmp(&a.rate.best)));
        host.dedup_by_key(|reading| key(reading));
        inside.sort_by_key(|reading| self.inside_class(reading));
        (self.host, self.inside) = (host, inside);
        self.peers = peers.into_iter().sorted_unstable_by_key(|(class, _)| *class).collect();
    }

    fn peer_class(&self, reading: &Reading) -> PeerClass {
        let Flow { engine, initiator, through_host, .. } = reading.flow;
        let link = self.graph.declared_link(reading.from, reading.to);
        // A staged copy keeps off the link, and nothing says which way it goes instead.
        let is_detour = through_host && link.is_some();
        let path = if is_detour { PathClass::Host } else { self.graph.declared_class(reading.from, reading.to) };
        let links = link.filter(|_| !is_detour).map(|it| (it.count, it.nominal.map(|gbps| gbps.0.round() as u32)));
        let likeness = if links.is_some() { &self.models } else { &self.kinds };
        let ends = [reading.from, reading.to].map(|gpu| likeness[usize::from(gpu)]);
        PeerClass { through_host, path, links, initiator, engine, ends }
    }

    fn host_class(&self, reading: &Reading) -> (usize, Option<Direction>, Engine) {
        (self.kinds[usize::from(reading.from)], reading.direction(), reading.flow.engine)
    }

    /// A memory clock that is well under the highest may have been set so, and such a GPU is not like the rest.
    fn inside_class(&self, reading: &Reading) -> (usize, Option<u32>, Engine) {
        let clocks = self.machine.gpu(reading.from).and_then(|it| it.loaded_memory_clock_mhz.zip(it.memory_clock_mhz));
        let lowered =
            clocks.filter(|&(mhz, most)| f64::from(mhz) < f64::from(most) * self.thresholds.sibling_warn_ratio);
        (self.models[usize::from(reading.from)], lowered.map(|(mhz, _)| mhz), reading.flow.engine)
    }

    pub fn host_classes(&self) -> impl Iterator<Item = &[Reading]> {
        self.host.chunk_by(|a, b| self.host_class(a) == self.host_class(b))
    }

    pub fn inside_classes(&self) -> impl Iterator<Item = &[Reading]> {
        self.inside.chunk_by(|a, b| self.inside_class(a) == self.inside_class(b))
    }

    pub fn peer_readings(&self) -> impl Iterator<Item = &Reading> {
        self.peers.iter().flat_map(|(_, readings)| readings)
    }

    pub fn readings(&self) -> impl Iterator<Item = &Reading> {
        self.host.iter().chain(&self.inside).chain(self.peer_readings())
    }

    pub fn has_rates_alone(&self) -> bool {
        self.host.iter().chain(self.peer_readings()).any(|reading| reading.load == Load::Alone)
    }

    /// Whether any rate was held against a link, a sibling or a product, so that a pass would mean something.
    pub fn has_judged_a_rate(&self) -> bool {
        let host =
            |class: &[Reading]| self.judges(class, self.host_expected(class[0].from, class[0].flow.engine).as_ref());
        let peers = |(_, class): &(PeerClass, Vec<Reading>)| self.judges(class, self.peer_expected(&class[0]).as_ref());
        (self.has_rates_alone() && (self.host_classes().any(host) || self.peers.iter().any(peers)))
            || self.report.collectives.iter().any(|run| self.status_of(run) == Status::Pass)
    }

    /// Whether routes that should be alike have siblings or links to be judged by. A model's best links judge only
    /// a rate that comes near them, or is far under.
    pub fn judges(&self, readings: &[Reading], of_links: Option<&Expected>) -> bool {
        let is_clear = |expected: &Expected| {
            let unclear = expected.floor(self.thresholds)..expected.gbps * self.thresholds.link_warn_ratio;
            readings.iter().all(|reading| !unclear.contains(&reading.rate.best))
        };
        readings.len() > 1
            || of_links.is_some_and(|expected| expected.basis != Reference::Product || is_clear(expected))
    }

    /// The declared switches on a GPU's way to the host, nearest first.
    pub fn switches_above(&self, gpu: GpuIndex) -> impl Iterator<Item = &'a PcieSwitch> {
        self.graph.ancestry(Graph::gpu_vertex(gpu)).filter_map(|vertex| match self.graph.links()[vertex] {
            Vertex::Switch(id) => self.machine.switches.get(usize::from(id)),
            _ => None,
        })
    }

    /// A GPU's own link, and then those switches' uplinks.
    pub fn pcie_links(&self, gpu: GpuIndex) -> impl Iterator<Item = &'a PcieLink> {
        let own = self.machine.gpu(gpu).map(|gpu| &gpu.pcie);
        own.into_iter().chain(self.switches_above(gpu).map(|switch| &switch.pcie))
    }

    /// A GPU whose slot is unknown is taken to be like the others of its model, if they are alike.
    fn kinds(&self) -> Vec<usize> {
        let narrowest_slot = |gpu| {
            let mut slots = self.pcie_links(gpu).map(|link| link.ceiling().nominal());
            let own = slots.next()??;
            Some(slots.flatten().fold(own, Bandwidth::min))
        };
        let known = self.graph.gpus().map(narrowest_slot).zip(&self.models).collect_vec();
        let of_model = |model| known.iter().filter(|it| it.1 == model).filter_map(|it| it.0).all_equal_value().ok();
        let keys = known.iter().map(|&(own, model)| (model, own.or_else(|| of_model(model)))).collect_vec();
        keys.iter().map(|key| keys.iter().take_while(|other| *other != key).count()).collect()
    }

    pub fn judged_gpus(&self) -> impl Iterator<Item = &'a Gpu> {
        self.machine.gpus.iter().filter(|gpu| self.judged.contains(gpu.index))
    }

    /// The GPUs of the same model, this one included.
    pub fn siblings(&self, gpu: GpuIndex) -> impl Iterator<Item = &'a Gpu> {
        let model = self.models.get(usize::from(gpu));
        self.machine.gpus.iter().zip(&self.models).filter(move |(_, other)| Some(*other) == model).map(|(gpu, _)| gpu)
    }

    pub fn best_host_reading(&self, gpu: GpuIndex) -> Option<&Reading> {
        fastest(self.host.iter().filter(|reading| reading.from == gpu))
    }

    /// Whether all the GPUs that are judged are of one model, in identical slots.
    pub fn is_uniform(&self) -> bool {
        self.judged_gpus().map(|gpu| self.kinds.get(usize::from(gpu.index))).all_equal()
    }

    pub fn is_virtual(&self) -> bool {
        self.machine.virtual_machine == Some(true)
    }
}

pub fn fastest<'r>(readings: impl IntoIterator<Item = &'r Reading>) -> Option<&'r Reading> {
    readings.into_iter().max_by(|a, b| a.rate.best.total_cmp(&b.rate.best))
}
