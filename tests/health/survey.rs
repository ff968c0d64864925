//! Runs the real probes on seeded noisy machines, healthy and with one fault each, and grades the verdicts.

use std::fmt;

use itertools::Itertools;
use lanemap_agent::probe::{self, Options};
use lanemap_agent::sim::{Defect, Injected, Simulation};
use lanemap_health::{Finding, Part, Rule, Severity, Thresholds, Verdict};
use lanemap_model::{GpuIndex, Machine, NodeMap};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use strum::VariantArray;

pub const NOISE: f64 = 0.3;
const GPU_DEFECTS: [Defect; 5] =
    [Defect::SlowClock, Defect::Slowdown, Defect::PowerCap, Defect::Miscompute, Defect::RemapFailed];
const MACHINES: [&str; 8] =
    ["nvswitch-8", "cube-mesh-8", "pcie-8", "mixed-3", "random", "random", "nvswitch-4", "pcie-6"];

pub fn map(simulation: &Simulation) -> NodeMap {
    let mut hardware = simulation.hardware().expect("a valid simulation");
    let report = probe::run(&mut hardware, &Options::default(), &()).expect("a finished probe");
    NodeMap::new(report)
}

pub fn verdict(map: &NodeMap) -> Verdict {
    lanemap_health::judge(map, &Thresholds::default())
}

/// One machine, checked while healthy and again with a fault.
pub struct Outcome {
    pub simulation: Simulation,
    pub fault: Injected,
    pub healthy: Verdict,
    /// What the fault added to the healthy machine's findings.
    pub findings: Vec<Finding>,
}

impl Outcome {
    /// The faults of links and drivers take turns, so any ten seeds in a row cover them all.
    pub fn of(seed: u64, noise: f64) -> Self {
        let defects = Defect::VARIANTS.iter().filter(|defect| !GPU_DEFECTS.contains(defect)).collect_vec();
        Self::with(*defects[seed as usize % defects.len()], seed, noise)
    }

    /// Likewise for the faults inside a GPU.
    pub fn of_gpu(seed: u64, noise: f64) -> Self {
        Self::with(GPU_DEFECTS[seed as usize % GPU_DEFECTS.len()], seed, noise)
    }

    fn with(defect: Defect, seed: u64, noise: f64) -> Self {
        let rng = &mut Pcg64Mcg::seed_from_u64(seed);
        let (simulation, fault) =
            std::iter::repeat_with(|| draw(rng, defect, noise)).flatten().next().expect("an endless draw");
        let healthy = verdict(&map(&Simulation { faults: Vec::new(), ..simulation.clone() }));
        let is_new = |it: &Finding| healthy.findings.iter().all(|old| (&old.id, old.severity) != (&it.id, it.severity));
        let is_notable =
            |it: &Finding| it.severity > Severity::Info || matches!(it.rule, Rule::Busy | Rule::SlowCompute);
        let findings = verdict(&map(&simulation)).findings.into_iter().filter(is_new).filter(is_notable).collect();
        Self { simulation, fault, healthy, findings }
    }

    /// Exactly one finding names the faulty part, as severely as it should, and nothing else fails.
    pub fn is_blamed_rightly(&self) -> bool {
        let (right, others): (Vec<_>, Vec<_>) = self.findings.iter().partition(|finding| self.names_the_part(finding));
        let severity = match self.fault.defect {
            Defect::Busy | Defect::PowerCap => Severity::Info,
            Defect::Nopeer | Defect::Collapse | Defect::SlowClock => Severity::Warn,
            _ => Severity::Fail,
        };
        matches!(right[..], [only] if only.severity == severity) && !others.iter().any(|finding| finding.is_failure())
    }

    /// A switch with one GPU behind it and no declared link is the same, to any probe, as that GPU's own link.
    pub fn is_indistinguishable(&self) -> bool {
        let machine = self.simulation.machine.declared();
        let is_declared = machine.switches.iter().all(|switch| switch.pcie.nominal().is_some());
        self.fault.defect == Defect::Uplink
            && behind_its_switch(machine, self.fault.gpu).len() == 1
            && (self.simulation.hide_topology || !is_declared)
    }

    fn names_the_part(&self, finding: &Finding) -> bool {
        let (gpu, Finding { part, rule, .. }) = (self.fault.gpu, finding);
        match self.fault.defect {
            Defect::Uplink if self.is_indistinguishable() => *part == Part::HostLink(gpu),
            Defect::Uplink => {
                matches!(part, Part::Uplink(_) | Part::SharedLink(_))
                    && finding.gpus == behind_its_switch(self.simulation.machine.declared(), gpu)
            }
            Defect::Half | Defect::Narrow => *part == Part::HostLink(gpu),
            Defect::NvlinkDown => (*part, *rule) == (Part::PeerLinks(gpu), Rule::LinksDown),
            Defect::Nopeer => (*part, *rule) == (Part::PeerLinks(gpu), Rule::NoPeerAccess),
            Defect::Collapse => (*part, *rule) == (Part::PeerLinks(gpu), Rule::Collapse),
            Defect::SlowClock | Defect::PowerCap => (*part, *rule) == (Part::Gpu(gpu), Rule::SlowCompute),
            Defect::Slowdown => (*part, *rule) == (Part::Gpu(gpu), Rule::Slowdown),
            Defect::RemapFailed => (*part, *rule) == (Part::Gpu(gpu), Rule::RowRemap),
            Defect::Corrupt | Defect::Miscompute => (*part, *rule) == (Part::Gpu(gpu), Rule::Corrupt),
            Defect::Hang => (*part, *rule) == (Part::Gpu(gpu), Rule::Hung),
            Defect::Missing => (*part, *rule) == (Part::Gpu(gpu), Rule::Missing),
            Defect::Busy => (*part, *rule) == (Part::Gpu(gpu), Rule::Busy),
        }
    }
}

impl fmt::Display for Outcome {
    /// The command that repeats it, and what was found.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Simulation { name, seed, noise, hide_topology, .. } = &self.simulation;
        let machine = if name.as_str().starts_with("random") { "random" } else { name.as_str() };
        let hidden = if *hide_topology { " --hide-topology" } else { "" };
        let found = self.findings.iter().map(|it| format!("{} {} {}", it.severity, it.rule, it.part)).join("; ");
        let fault = self.fault;
        write!(f, "check --simulate {machine} --seed {seed} --noise {noise}{hidden} --fault {fault}: [{found}]")
    }
}

/// A machine and a GPU, if the GPU has the part that the defect breaks.
fn draw(rng: &mut Pcg64Mcg, defect: Defect, noise: f64) -> Option<(Simulation, Injected)> {
    let healthy = Simulation::builtin(MACHINES.choose(rng)?, rng.random::<u32>().into())?;
    let machine = healthy.machine.declared();
    let gpu = machine.gpus.choose(rng)?;
    let has_peers = gpu.peers.as_ref().is_some_and(|peers| !peers.is_empty());
    let has_the_part = match defect {
        // With fewer GPUs, nothing tells the GPU from its partner, or no second pair can run beside it.
        Defect::Nopeer => has_peers && machine.gpus.len() > 2,
        Defect::Collapse => has_peers && machine.gpus.len() > 3,
        _ => true,
    };
    let fault = Injected { gpu: gpu.index, defect };
    let simulation = Simulation { noise, hide_topology: rng.random_ratio(1, 3), faults: vec![fault], ..healthy };
    (has_the_part && simulation.hardware().is_ok()).then_some((simulation, fault))
}

fn behind_its_switch(machine: &Machine, gpu: GpuIndex) -> Vec<GpuIndex> {
    let switch = machine.gpu(gpu).and_then(|gpu| gpu.switch);
    let behind =
        machine.gpus.iter().filter(|other| machine.switches_from(other.switch).any(|it| Some(it.id) == switch));
    behind.map(|other| other.index).collect()
}
