use lanemap_model::infer::{Inferred, Locality, infer};
use lanemap_model::{Direction, Endpoint, Engine, GpuIndex, GpuState, Nanos, NumaId, Purpose, Report};

use crate::probe::{self, Options};
use crate::sim::{Simulation, Simulator};
use crate::trial::{Discovery, Fault, FaultKind, Fp32Sample, Hardware, Sample, Trial, UnderLoad};

type Run = fn(&mut Simulator, &Trial) -> Result<Sample, Fault>;

/// A simulated machine that does something of its own with trials, and whose latency is the same from every node.
struct Odd {
    machine: Simulator,
    run: Run,
    groups_run: usize,
}

impl Hardware for Odd {
    fn discover(&mut self) -> Result<Discovery, Fault> {
        self.machine.discover()
    }

    fn start(&mut self, gpus: &[GpuIndex]) -> Vec<Fault> {
        self.machine.start(gpus)
    }

    fn run(&mut self, trial: &Trial) -> Result<Sample, Fault> {
        self.groups_run += usize::from(host_gpus(trial).len() > 1);
        (self.run)(&mut self.machine, trial)
    }

    fn chase(&mut self, _: GpuIndex, _: Endpoint) -> Result<Nanos, Fault> {
        Ok(Nanos(1200.0))
    }

    fn compute(&mut self, gpu: GpuIndex) -> Result<Fp32Sample, Fault> {
        self.machine.compute(gpu)
    }

    fn watch(&mut self, gpu: GpuIndex, numa: NumaId) -> Result<UnderLoad, Fault> {
        self.machine.watch(gpu, numa)
    }
}

fn host_gpus(trial: &Trial) -> std::collections::BTreeSet<GpuIndex> {
    trial.copies().filter_map(|job| Some(job.flow.route.as_host()?.1)).collect()
}

fn hidden(name: &str, faults: &[&str], noise: f64) -> Simulation {
    let faults = faults.iter().map(|fault| fault.parse().unwrap()).collect();
    Simulation { faults, noise, hide_topology: true, ..Simulation::builtin(name, 3).unwrap() }
}

fn map(hardware: &mut dyn Hardware) -> (Report, Inferred) {
    let report = probe::run(hardware, &Options::default(), &()).unwrap().checked().unwrap();
    let inferred = infer(&report);
    (report, inferred)
}

/// Checks the links towards the GPUs, each given as its GPUs' digits and its capacity.
#[track_caller]
fn assert_links(inferred: &Inferred, expected: &[(&str, f64)]) {
    let links = inferred.shared_links.iter().filter(|link| link.direction == Direction::ToGpu);
    let links: Vec<(String, f64)> =
        links.map(|link| (link.gpus.iter().map(|gpu| gpu.0.to_string()).collect(), link.gbps.0)).collect();
    let matches = |(got, want): (&(String, f64), &(&str, f64))| got.0 == want.0 && (got.1 / want.1 - 1.0).abs() < 0.05;
    assert!(links.len() == expected.len() && links.iter().zip(expected).all(matches), "{links:?}");
}

#[test]
fn gpus_whose_copies_take_turns_are_behind_one_link() {
    let in_turn: Run =
        |machine, trial| machine.run(&Trial { lanes: vec![trial.copies().copied().collect()], verify: trial.verify });
    for (noise, faults, most_groups) in [(0.0, &[][..], 100), (0.45, &[], 500), (0.0, &["gpu2:narrow"], 100)] {
        let mut twins =
            Odd { machine: hidden("nvswitch-8", faults, noise).hardware().unwrap(), run: in_turn, groups_run: 0 };
        let (report, inferred) = map(&mut twins);
        let shared = report.groups.iter().filter(|group| group.purpose == Purpose::Sharing);
        assert!(shared.flat_map(|group| &group.flows).all(|member| member.gbps.is_none()));
        assert_links(&inferred, &[("01234567", 55.0)]);
        assert!(inferred.localities.iter().all(|locality| *locality == Locality::NoPreference));
        assert!(twins.groups_run <= most_groups, "{} groups at noise {noise}", twins.groups_run);
    }
}

#[test]
fn what_only_copy_engines_share_is_no_link_even_on_a_noisy_machine() {
    let engines_in_turn: Run = |machine, trial| match trial.copies().all(|job| job.flow.engine == Engine::Copy) {
        true => machine.run(&Trial { lanes: vec![trial.copies().copied().collect()], verify: trial.verify }),
        false => machine.run(trial),
    };
    for seed in 0..8 {
        let machine = Simulation { seed, ..hidden("nvswitch-2", &[], 0.2) }.hardware().unwrap();
        assert_links(&map(&mut Odd { machine, run: engines_in_turn, groups_run: 0 }).1, &[]);
    }
}

#[test]
fn unshared_fast_and_slow_links_do_not_look_shared() {
    for simulation in [hidden("mixed-3", &[], 0.0), hidden("nvswitch-8", &["gpu1:narrow", "gpu2:half"], 0.3)] {
        assert_links(&map(&mut simulation.hardware().unwrap()).1, &[]);
    }
}

#[test]
fn sick_gpus_leave_the_others_links_intact() {
    let simulation = hidden("pcie-8", &["gpu0:hang", "gpu2:half", "gpu4:uplink"], 0.0);
    assert_links(&map(&mut simulation.hardware().unwrap()).1, &[("23", 25.0), ("45", 6.25), ("67", 25.0)]);
}

#[test]
fn a_gpu_that_fails_during_the_search_is_left_out() {
    let corrupts_in_company: Run = |machine, trial| {
        let mut sample = machine.run(trial)?;
        for (job, timing) in trial.copies().zip(&mut sample.timings) {
            timing.intact = host_gpus(trial).len() < 2 || !job.flow.route.touches(GpuIndex(3));
        }
        Ok(sample)
    };
    let machine = hidden("pcie-8", &[], 0.0).hardware().unwrap();
    let (report, inferred) = map(&mut Odd { machine, run: corrupts_in_company, groups_run: 0 });
    assert_eq!(report.machine.gpus[3].state, GpuState::Corrupt);
    assert_links(&inferred, &[("01", 25.0), ("45", 25.0), ("67", 25.0)]);
}

#[test]
fn a_group_that_hangs_only_as_a_whole_is_recorded_and_tried_once() {
    let hangs_in_company: Run = |machine, trial| match host_gpus(trial).len() {
        0 | 1 => machine.run(trial),
        _ => Err(Fault::new(FaultKind::Hung, None, "no answer")),
    };
    let mut odd = Odd { machine: hidden("pcie-8", &[], 0.0).hardware().unwrap(), run: hangs_in_company, groups_run: 0 };
    let (report, inferred) = map(&mut odd);
    assert_eq!(odd.groups_run, 1);
    assert!(report.groups.iter().any(|group| group.total.gap().is_some()) && inferred.shared_links.is_empty());
}

#[test]
fn group_load_places_gpus_where_rate_and_latency_cannot() {
    let machine = hidden("nvswitch-8", &[], 0.0).hardware().unwrap();
    let (_, inferred) = map(&mut Odd { machine, run: Simulator::run, groups_run: 0 });
    assert_eq!(inferred.localities, [0, 0, 0, 0, 1, 1, 1, 1].map(|numa| Locality::Nearest(vec![NumaId(numa)])));
    assert_links(&inferred, &[]);
}

#[test]
fn memory_is_told_from_a_link_by_the_gpu_that_gains_most_elsewhere() {
    // Two of its four GPUs share a switch. The others are the busiest, but gain little from the far node.
    let simulation = Simulation { hide_topology: true, ..Simulation::builtin("random", 1_400_150).unwrap() };
    let (_, inferred) = map(&mut simulation.hardware().unwrap());
    let wide = inferred.shared_links.iter().filter(|link| link.gpus.len() == 4);
    assert!(wide.clone().all(|link| link.numa.is_some()), "{:?}", inferred.shared_links);
    assert!(wide.clone().any(|link| link.numa == Some(NumaId(1))));
}

#[test]
fn a_steady_machine_whose_rates_dip_now_and_then_is_mapped_as_a_quiet_one() {
    let shape = |seed: u64, noise: f64| {
        let simulation = Simulation { noise, hide_topology: true, ..Simulation::builtin("random", seed).unwrap() };
        let (_, inferred) = map(&mut simulation.hardware().unwrap());
        let links = inferred.shared_links.into_iter().map(|link| (link.direction, link.gpus, link.numa));
        (inferred.localities, links.collect::<std::collections::BTreeSet<_>>())
    };
    for seed in [1_400_022, 1_400_104, 1_400_131, 1_400_233, 1_400_280] {
        assert_eq!(shape(seed, 0.005), shape(seed, 0.0), "seed {seed}");
    }
}
