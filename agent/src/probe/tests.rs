//! Faults that the simulator has no name for.

use lanemap_model::{Endpoint, Gap, Load, Nanos, NumaId, Route};

use super::*;
use crate::sim::{Simulation, Simulator};
use crate::trial::{FaultKind, Fp32Sample, Sample, Trial, UnderLoad};

struct Faulty<Rule>(Simulator, Rule);

impl<Rule: FnMut(Route) -> Option<Fault>> Hardware for Faulty<Rule> {
    fn discover(&mut self) -> Result<Discovery, Fault> {
        self.0.discover()
    }

    fn start(&mut self, gpus: &[GpuIndex]) -> Vec<Fault> {
        self.0.start(gpus)
    }

    fn run(&mut self, trial: &Trial) -> Result<Sample, Fault> {
        trial.copies().find_map(|copy| self.1(copy.flow.route)).map_or_else(|| self.0.run(trial), Err)
    }

    fn chase(&mut self, from: GpuIndex, to: Endpoint) -> Result<Nanos, Fault> {
        self.0.chase(from, to)
    }

    fn compute(&mut self, gpu: GpuIndex) -> Result<Fp32Sample, Fault> {
        self.0.compute(gpu)
    }

    fn watch(&mut self, gpu: GpuIndex, numa: NumaId) -> Result<UnderLoad, Fault> {
        self.0.watch(gpu, numa)
    }
}

fn probe(rule: impl FnMut(Route) -> Option<Fault>) -> Report {
    let simulator = Simulation::builtin("nvswitch-6", 0).unwrap().hardware().unwrap();
    run(&mut Faulty(simulator, rule), &Options::default(), &()).unwrap().checked().unwrap()
}

fn gaps_apart_from(report: &Report, gpu: GpuIndex) -> usize {
    report.transfers.iter().filter(|t| !t.flow.route.touches(gpu) && t.figure.gap().is_some()).count()
}

#[test]
fn one_gpu_whose_peer_copies_hang_costs_no_other_pair() {
    let sick = GpuIndex(0);
    let report =
        probe(|route| route.as_peer().filter(|_| route.touches(sick)).map(|_| Fault::new(FaultKind::Hung, None, "")));
    assert_eq!(gaps_apart_from(&report, sick), 0);
    assert!(report.transfers.iter().any(|transfer| transfer.figure.gap() == Some(Gap::TimedOut)));
}

#[test]
fn peer_access_that_always_hangs_is_soon_given_up_on() {
    let mut hangs = 0;
    probe(|route| route.as_peer().inspect(|_| hangs += 1).map(|_| Fault::new(FaultKind::Hung, None, "")));
    assert_eq!(hangs, 3);
}

#[test]
fn a_job_that_arrives_on_one_gpu_costs_the_others_nothing() {
    let (taken, mut copies) = (GpuIndex(4), 0);
    let report = probe(|_| {
        copies += 1;
        (copies == 40).then(|| Fault::new(FaultKind::Busy, Some(taken), "a job"))
    });
    assert_eq!((report.machine.gpus[4].state, gaps_apart_from(&report, taken)), (GpuState::Busy, 0));
}

#[test]
fn a_cancelled_probe_keeps_what_it_had_and_fails_nothing() {
    let report = probe(|route| route.as_peer().map(|_| Fault::new(FaultKind::Cancelled, None, "stopped")));
    assert!(report.best_alone(Route::new(NumaId(0), GpuIndex(5))).is_some() && report.notes == ["stopped"]);
    assert!(report.transfers.iter().all(|transfer| matches!(transfer.figure.gap(), None | Some(Gap::NotAsked))));
}

#[test]
fn two_samples_make_a_figure_only_on_a_quiet_machine_and_if_no_rule_doubts_it() {
    let samples = |noise: f64, faults: &[&str], route: Route| {
        let faults = faults.iter().map(|fault| fault.parse().unwrap()).collect();
        let simulation = Simulation { noise, faults, ..Simulation::builtin("pcie-4", 0).unwrap() };
        let report = run(&mut simulation.hardware().unwrap(), &Options::default(), &()).unwrap();
        let alone = report.transfers_on(route).iter().filter(|transfer| transfer.load == Load::Alone);
        alone.filter_map(|transfer| Some(transfer.figure.rate()?.samples)).min()
    };
    let (host, peer) = (Route::new(NumaId(0), GpuIndex(1)), Route::new(GpuIndex(1), GpuIndex(0)));
    assert_eq!([samples(0.0, &[], host), samples(0.0, &[], peer)], [Some(2); 2]);
    // However slight the noise, it spoils one sample in twenty, and two such would agree.
    for noise in [0.001, 0.2] {
        assert!([samples(noise, &[], host), samples(noise, &[], peer)].iter().all(|count| *count >= Some(3)));
    }
    assert!(samples(0.0, &["gpu1:half"], host) >= Some(5));
}

#[test]
fn a_staged_copy_is_as_large_as_a_host_copy() {
    let simulation =
        Simulation { faults: vec!["gpu1:nopeer".parse().unwrap()], ..Simulation::builtin("pcie-4", 0).unwrap() };
    let report = run(&mut simulation.hardware().unwrap(), &Options::default(), &()).unwrap();
    let staged = report.transfers.iter().filter(|transfer| transfer.flow.through_host);
    assert_eq!(staged.filter_map(|transfer| transfer.bytes).min(), Some(measure::HOST_BYTES));
}
