//! Reports with figures, as a probe would leave them.

use itertools::Itertools;
use lanemap_model::graph::RateSource;
use lanemap_model::{
    Bandwidth, Engine, Figure, Flow, Gpu, GpuIndex, GpuSet, Load, Machine, NodeMap, Origin, Pattern, Rate, Report,
    Route, Timestamp, Transfer,
};
use lanemap_placement::place::SharedSearches;
use lanemap_placement::search::{self, Choice, Workload};
use rand::prelude::*;
use rand_pcg::Pcg64Mcg;

use crate::machines::{declared, random, report};
use crate::oracle::PATTERNS;

/// The most that noise takes from a figure.
pub const NOISE: f64 = 0.02;

pub fn record(report: &mut Report, flow: Flow, load: Load, figure: Figure) {
    let numa_assumed = flow.route.as_host().is_some() && report.machine.numa_nodes.is_empty();
    report.record(Transfer {
        flow,
        load,
        figure,
        bytes: None,
        numa_assumed,
        origin: Origin::Simulated,
        at: Timestamp(0),
    });
}

fn rate(gbps: f64) -> Figure {
    Figure::Rate(Rate::single(Bandwidth(gbps), true))
}

/// Every route has what the machine declares, less noise. One GPU's routes have half of that, which nothing declares.
pub fn measured(machine: Machine, seed: u64) -> NodeMap {
    let rng = &mut Pcg64Mcg::seed_from_u64(seed);
    let NodeMap { mut report, graph, .. } = declared(machine);
    let slow = graph.gpus().choose(rng).unwrap();
    let peers = graph.gpus().cartesian_product(graph.gpus()).filter(|(a, b)| a != b).map(|(a, b)| Route::new(a, b));
    let host = graph.gpus().cartesian_product(report.machine.numa_nodes.iter().map(|node| node.id).collect_vec());
    for route in peers.chain(host.flat_map(|(gpu, numa)| [Route::new(numa, gpu), Route::new(gpu, numa)])) {
        let flow = Flow { through_host: graph.path(route).unwrap().through_host, ..Flow::new(route, Engine::Copy) };
        let share = if route.touches(slow) { 0.5 } else { 1.0 } * rng.random_range(1.0 - NOISE..=1.0);
        record(&mut report, flow, Load::Alone, rate(graph.predict(&[route]).unwrap()[0].gbps.0 * share));
    }
    NodeMap::new(report)
}

/// The rate and the bottleneck are those of the slowest flow. Several rings each get their rate, and not all get more.
#[track_caller]
fn assert_predicted(map: &NodeMap, pattern: Pattern, choice: &Choice) {
    let graph = &map.graph;
    if choice.rings.len() > 1 {
        let loads =
            choice.rings.iter().flat_map(|(ring, rate)| pattern.routes(graph, ring).map(|route| (route, *rate)));
        let (routes, wanted): (Vec<_>, Vec<_>) = loads.unzip();
        let all_get = |factor: f64| {
            let wanted = wanted.iter().map(|rate| *rate * factor).collect_vec();
            let flows = graph.predict_wanting(&routes, &wanted).unwrap();
            flows.iter().zip(wanted).all(|(flow, wanted)| flow.gbps >= wanted * 0.9999)
        };
        assert!(all_get(1.0) && !all_get(1.001), "{choice:?}");
        return;
    }
    let pattern = if choice.gpus.len() == 1 { Pattern::Host } else { pattern };
    let flows = graph.predict(&pattern.routes(graph, &choice.gpus).collect_vec()).unwrap();
    let slowest = flows.iter().min_by(|a, b| a.gbps.total_cmp(&b.gbps)).unwrap();
    let sent = slowest.gbps * pattern.flows_per_gpu(choice.gpus.len()) as f64;
    assert_eq!((choice.gbps, choice.bottleneck), (sent, slowest.limit));
}

fn choose(map: &NodeMap, pattern: Pattern, count: usize) -> Choice {
    search::choose(map, Workload { pattern, count }, GpuSet::first(map.graph.gpus().len())).expect("a choice")
}

#[test]
fn a_choice_has_the_rate_that_its_flows_are_predicted() {
    for seed in 300..324 {
        let gpus = [4, 6, 8, 10][seed as usize % 4];
        let map = measured(random(gpus, seed), seed);
        for (count, pattern) in [1, 2, 3, gpus.into()].into_iter().cartesian_product(PATTERNS) {
            assert_predicted(&map, pattern, &choose(&map, pattern, count));
        }
    }
}

/// A matrix of peer rates, and nothing else.
fn matrix(gpus: u16, load: Load, gbps: impl Fn(u16, u16) -> f64) -> NodeMap {
    let each = (0..gpus).map(|index| Gpu { index: GpuIndex(index), ..Gpu::default() });
    let mut report = report("n1", Machine { gpus: each.collect(), ..Machine::default() });
    for (from, to) in Pattern::AllToAll.flows(0..gpus) {
        record(
            &mut report,
            Flow::new(Route::new(GpuIndex(from), GpuIndex(to)), Engine::Copy),
            load,
            rate(gbps(from, to)),
        );
    }
    NodeMap::new(report)
}

#[test]
fn a_measured_pair_gets_its_slower_direction() {
    let choice = choose(&matrix(2, Load::Alone, |from, _| 20.0 + f64::from(from) / 4.0), Pattern::AllReduce, 2);
    assert_eq!((choice.gbps, choice.provenance.basis), (Bandwidth(20.0), Some(RateSource::Measured)));
}

#[test]
fn a_pair_that_is_faster_than_its_host_links_is_limited_by_its_peer_link() {
    let mut report = matrix(2, Load::Alone, |from, _| [47.9, 47.8][usize::from(from)]).report;
    for (from, to) in [(0, 1), (1, 0)] {
        record(&mut report, Flow::staged(GpuIndex(from), GpuIndex(to), Engine::Copy), Load::Alone, rate(10.5));
    }
    report.machine.gpus.iter_mut().for_each(|gpu| gpu.name = Some("Tesla V100-SXM2-16GB".into()));
    let map = NodeMap::new(report);
    let choice = choose(&map, Pattern::AllReduce, 2);
    assert_predicted(&map, Pattern::AllReduce, &choice);
    assert!((choice.gbps.0 - 47.8).abs() < 0.01, "{choice:?}");
    let bottleneck = map.graph.describe(choice.bottleneck);
    assert!(bottleneck.contains("peer link") && !bottleneck.contains("PCIe"), "{bottleneck}");
}

#[test]
fn a_gpu_that_only_duplex_copies_show_to_be_slow_is_avoided() {
    for slow in 0..4 {
        let map = matrix(4, Load::Duplex, |from, to| if from == slow || to == slow { 3.0 } else { 22.0 });
        for (count, pattern) in [2, 3].into_iter().cartesian_product([Pattern::AllReduce, Pattern::Pipeline]) {
            let choice = choose(&map, pattern, count);
            assert!(!choice.gpus.contains(&GpuIndex(slow)), "{choice:?}");
            assert_predicted(&map, pattern, &choice);
        }
        assert!((choose(&map, Pattern::AllReduce, 2).gbps.0 - 22.0).abs() < 0.01);
    }
}

#[test]
fn a_search_is_shared_only_with_a_node_whose_every_rate_is_within_noise() {
    let maps = [20.0, 19.6, 19.0].map(|gbps| matrix(2, Load::Alone, |from, _| [gbps, 20.0][usize::from(from)]));
    let (workload, all) = (Workload { pattern: Pattern::AllReduce, count: 2 }, GpuSet::first(2));
    let own = maps.each_ref().map(|map| search::best_rate(&map.graph, workload, all));
    let mut searches = SharedSearches::default();
    let shared = maps.each_ref().map(|map| searches.best_rate(&map.graph, workload, all));
    assert_eq!(shared, [own[0], own[0], own[2]]);
    assert!(own[2] < own[1] && own[1] < own[0], "{own:?}");
}
