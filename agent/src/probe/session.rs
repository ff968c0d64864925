//! Runs trials for a probe, and keeps one GPU's fault from spoiling the others' figures.

use std::collections::BTreeMap;

use itertools::Itertools;
use lanemap_model::{
    Bandwidth, Bytes, Endpoint, Flow, Gap, GpuIndex, GpuState, Group, GroupFlow, Latency, Load, Nanos, NumaId, Purpose,
    Report, Transfer,
};

use super::Watcher;
use super::measure::Repeatability;
use super::series::Series;
use crate::trial::{Discovery, Fault, FaultKind, Hardware, Memcpy, Trial};

/// Each hang costs a deadline and a restart, so peer access is given up on after this many pairs have hung.
const MAX_HUNG_PAIRS: usize = 3;

pub struct Session<'a> {
    pub hardware: &'a mut dyn Hardware,
    pub report: Report,
    /// The nodes that host buffers may come from.
    pub memory_nodes: Vec<NumaId>,
    pub free_host_memory: Option<Bytes>,
    pub host_cache: Option<Bytes>,
    /// Shown beside the progress bar.
    pub phase: &'static str,
    pub repeatability: Repeatability,
    watcher: &'a dyn Watcher,
    outer_progress: Option<(usize, usize)>,
    /// Pairs of usable GPUs whose direct copies fail.
    broken_pairs: BTreeMap<(GpuIndex, GpuIndex), Gap>,
    /// Busy GPUs that are measured all the same.
    forced: Vec<GpuIndex>,
    stopped: bool,
}

impl<'a> Session<'a> {
    /// With `force`, busy GPUs are measured too.
    pub fn new(
        mut discovery: Discovery,
        hardware: &'a mut dyn Hardware,
        force: bool,
        watcher: &'a dyn Watcher,
    ) -> Self {
        let mut forced = Vec::new();
        for gpu in discovery.report.machine.gpus.iter_mut().filter(|gpu| force && gpu.state == GpuState::Busy) {
            (gpu.state, gpu.state_reason) = (GpuState::Ok, None);
            forced.push(gpu.index);
        }

        Self {
            hardware,
            report: discovery.report,
            memory_nodes: discovery.memory_nodes,
            free_host_memory: discovery.free_host_bytes,
            host_cache: discovery.host_cache_bytes,
            phase: "",
            repeatability: Repeatability::default(),
            watcher,
            outer_progress: None,
            broken_pairs: BTreeMap::new(),
            forced,
            stopped: false,
        }
    }

    pub fn start(&mut self, gpus: &[GpuIndex]) {
        self.watcher.progress("starting GPUs", 0, 1);
        for fault in self.hardware.start(gpus) {
            match fault.gpu {
                Some(gpu) if fault.kind != FaultKind::Cancelled => self.set_state(gpu, fault.state(), fault.message),
                _ => self.stop(&fault),
            }
        }
    }

    pub fn finish(mut self) -> Report {
        // They go back to being busy, so that their rates are never held against them.
        for gpu in std::mem::take(&mut self.forced) {
            self.set_state(
                gpu,
                GpuState::Busy,
                "measured while another process used it, so its rates may be low".into(),
            );
        }
        self.report.mark_contention();
        self.report.machine.gpus.iter_mut().filter(|gpu| gpu.state == GpuState::Busy).for_each(|gpu| gpu.fp32 = None);
        self.report.latencies.sort_by_key(|latency| (latency.from, latency.to));
        self.report
    }

    /// While set, progress is shown as this many steps done out of so many, and not trial by trial.
    pub fn nest_progress(&mut self, steps: Option<(usize, usize)>) {
        self.outer_progress = steps;
    }

    /// The GPUs that nothing has gone wrong with so far.
    pub fn usable_gpus(&self) -> Vec<GpuIndex> {
        self.report.machine.gpus.iter().filter(|gpu| gpu.state == GpuState::Ok).map(|gpu| gpu.index).collect()
    }

    /// Another process is using the GPU, and it is measured all the same.
    pub fn is_forced(&self, gpu: GpuIndex) -> bool {
        self.forced.contains(&gpu)
    }

    /// The probe was cancelled or ran out of time, and no further trial will run.
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// Adds `rounds` samples to each live series. They take turns, so that a noisy moment spoils one sample of each
    /// and not every sample of one. A fault becomes a gap in the series and, where one GPU is to blame, its state.
    pub fn sample<'s>(&mut self, series: impl IntoIterator<Item = &'s mut Series>, rounds: usize) {
        let mut series = series.into_iter().collect_vec();
        let count = series.len();
        for step in 0..rounds * count {
            self.sample_once(series[step % count]);
            let (done, total) = self.outer_progress.unwrap_or((step + 1, rounds * count));
            self.watcher.progress(self.phase, done, total);
        }
    }

    /// Records each copy of a series as a transfer.
    pub fn record(&mut self, series: &Series, load: Load) {
        for (at, copy) in series.trial.copies().enumerate() {
            self.report.record(Transfer {
                flow: copy.flow,
                load,
                figure: series.figure(at),
                bytes: Some(copy.bytes),
                numa_assumed: false,
                origin: self.report.origin,
                at: self.report.at,
            });
        }
    }

    /// Records a series as one group, with each copy's median.
    pub fn record_group(&mut self, series: &Series, purpose: Purpose) {
        let own_rate = |at| series.figure(at).rate().map(|rate| rate.median);
        let flows =
            series.trial.copies().enumerate().map(|(at, copy)| GroupFlow { flow: copy.flow, gbps: own_rate(at) });
        let (origin, at) = (self.report.origin, self.report.at);
        self.report.groups.push(Group { purpose, flows: flows.collect(), total: series.total(), origin, at });
    }

    /// Times a pointer chase, and records it in place of any earlier one that was no faster.
    pub fn chase(&mut self, from: GpuIndex, to: Endpoint) -> Option<Nanos> {
        let flow = Flow::new(lanemap_model::Route::new(from, to), lanemap_model::Engine::Kernel);
        let result = match self.obstacle(flow) {
            Some(gap) => Err(gap),
            None => self.hardware.chase(from, to).map_err(|fault| self.blame(flow, &fault)),
        };
        let ns = result.ok().into_iter().chain(self.report.latency(from, to)).reduce(Nanos::min).map(Nanos::rounded);
        let (gap, origin, at) = (result.err().filter(|_| ns.is_none()), self.report.origin, self.report.at);
        self.report.latencies.retain(|latency| (latency.from, latency.to) != (from, to));
        self.report.latencies.push(Latency { from, to, ns, gap, numa_assumed: false, origin, at });
        result.ok()
    }

    /// The best sample so far of a flow alone.
    pub fn best_alone(&self, flow: Flow) -> Option<Bandwidth> {
        self.report.rate(flow, Load::Alone).map(|rate| rate.best)
    }

    fn sample_once(&mut self, series: &mut Series) {
        if !series.is_live() || self.stopped {
            return;
        }
        let obstacles = series.trial.copies().map(|copy| self.obstacle(copy.flow)).collect_vec();
        if obstacles.iter().any(Option::is_some) {
            // Samples taken before a GPU failed still stand.
            if series.samples.is_empty() {
                series.gaps = obstacles;
                series.abandon(Gap::NotAsked);
            }
            return;
        }
        match self.hardware.run(&series.trial) {
            Ok(sample) => {
                for ((copy, timing), gap) in series.trial.copies().zip(&sample.timings).zip(&mut series.gaps) {
                    if !timing.intact {
                        *gap = Some(Gap::Corrupt);
                        self.note_corruption(copy.flow);
                    }
                }
                series.samples.push(sample);
            }
            Err(fault) if fault.kind == FaultKind::Cancelled => self.stop(&fault),
            // The GPU that is named need not even be in this trial, so the trial is not charged.
            Err(fault) if self.charge_named_gpu(&fault) => self.sample_once(series),
            Err(fault) => self.isolate(series, &fault),
        }
    }

    /// Finds which copies of a failed trial fail by themselves.
    fn isolate(&mut self, series: &mut Series, fault: &Fault) {
        let copies: Vec<Memcpy> = series.trial.copies().copied().collect();
        if let [copy] = copies[..] {
            series.gaps[0] = Some(self.blame(copy.flow, fault));
            return;
        }
        for (copy, gap) in copies.iter().zip(&mut series.gaps) {
            let mut single = Series::new(Trial { lanes: vec![vec![*copy]], verify: series.trial.verify });
            self.sample_once(&mut single);
            *gap = gap.or(single.gaps[0]);
        }
        let only_together = series.gaps.iter().all(Option::is_none);
        series.abandon(if only_together { gap_of(fault) } else { Gap::NotAsked });
    }

    /// Charges a fault to the GPU, or the pair, that met it alone.
    pub fn blame(&mut self, flow: Flow, fault: &Fault) -> Gap {
        if let Ok(gpu) = flow.route.gpus().exactly_one() {
            self.blame_gpu(gpu, flow, fault);
        } else if fault.kind == FaultKind::Cancelled {
            self.stop(fault);
        } else if !self.charge_named_gpu(fault) {
            let is_lasting = fault.state().is_failed() || fault.kind == FaultKind::Unavailable;
            match flow.route.as_peer() {
                Some((a, b)) if is_lasting && !flow.through_host => {
                    self.broken_pairs.insert((a.min(b), a.max(b)), gap_of(fault));
                    self.note(format!("{flow} failed: {fault}"));
                }
                None if fault.kind != FaultKind::Busy => self.note(fault.to_string()),
                _ => {}
            }
        }
        gap_of(fault)
    }

    /// Charges a fault that a GPU met in `work` of its own.
    pub fn blame_gpu(&mut self, gpu: GpuIndex, work: impl std::fmt::Display, fault: &Fault) {
        match fault.kind {
            FaultKind::Cancelled => self.stop(fault),
            _ if self.charge_named_gpu(fault) => {}
            FaultKind::Hung | FaultKind::Failed | FaultKind::Unavailable => {
                self.set_state(gpu, fault.state(), format!("{work}: {fault}"))
            }
            FaultKind::Busy => {}
            FaultKind::OutOfMemory | FaultKind::Unsupported => self.note(fault.to_string()),
        }
    }

    /// Whether the fault names a GPU, and took it out of the probe.
    fn charge_named_gpu(&mut self, fault: &Fault) -> bool {
        let is_lasting =
            matches!(fault.kind, FaultKind::Busy | FaultKind::Hung | FaultKind::Failed | FaultKind::Unavailable);
        let gpu = fault.gpu.filter(|gpu| is_lasting && self.is_usable((*gpu, *gpu)));
        gpu.inspect(|gpu| self.set_state(*gpu, fault.state(), fault.message.clone())).is_some()
    }

    fn stop(&mut self, cause: &Fault) {
        self.stopped = true;
        self.note(cause.to_string());
    }

    fn note_corruption(&mut self, flow: Flow) {
        if let Ok(gpu) = flow.route.gpus().exactly_one() {
            self.set_state(gpu, GpuState::Corrupt, format!("{flow} failed verification"));
        }
    }

    /// The first failure stands.
    pub fn set_state(&mut self, gpu: GpuIndex, state: GpuState, reason: String) {
        let gpu = self.report.machine.gpu_mut(gpu);
        if let Some(gpu) = gpu.filter(|gpu| !gpu.state.is_failed() || state == GpuState::Hung) {
            gpu.set_state(state, reason);
        }
    }

    pub fn note(&mut self, note: String) {
        let notes = &mut self.report.notes;
        if notes.len() < lanemap_model::limits::NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// If one GPU is in every pair that hung, only its pairs are given up on.
    fn is_given_up(&self, (a, b): (GpuIndex, GpuIndex)) -> bool {
        let hung =
            self.broken_pairs.iter().filter(|(_, gap)| **gap == Gap::TimedOut).map(|(&(a, b), _)| [a, b]).collect_vec();
        let suspect = hung.iter().flatten().find(|gpu| hung.iter().all(|pair| pair.contains(gpu)));
        hung.len() >= MAX_HUNG_PAIRS && suspect.is_none_or(|suspect| [a, b].contains(suspect))
    }

    /// Why a flow cannot be tried. A GPU that corrupts data is still tried, to learn which of its copies do.
    fn obstacle(&self, flow: Flow) -> Option<Gap> {
        let states = flow.route.gpus().filter_map(|gpu| self.report.machine.gpu(gpu)).map(|gpu| gpu.state);
        let of_gpu = states.filter(|state| *state != GpuState::Corrupt).find_map(GpuState::gap);
        let of_pair = flow.route.as_peer().filter(|_| !flow.through_host).and_then(|(a, b)| {
            let given_up = self.is_given_up((a, b)).then_some(Gap::NotAsked);
            self.broken_pairs.get(&(a.min(b), a.max(b))).copied().or(given_up)
        });
        of_gpu.or(of_pair).or(self.stopped.then_some(Gap::NotAsked))
    }
}

fn gap_of(fault: &Fault) -> Gap {
    match fault.kind {
        FaultKind::Unavailable => Gap::Refused,
        _ => fault.state().gap().unwrap_or(Gap::Failed),
    }
}
