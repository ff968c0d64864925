//! How long kube-scheduler waits for the extender, and an operator for an export, on a fleet of simulated nodes.
//!
//! `cargo bench -p lanemap --bench extender -- [NODES [NOISE]]`

use std::process::ExitCode;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use itertools::Itertools;
use lanemap_agent::sim::Simulation;
use lanemap_model::Report;
use lanemap_testkit::fleet::{Coordinator, Link, probed, simulation};
use lanemap_testkit::{Sandbox, items};
use rand::seq::SliceRandom;
use rayon::prelude::*;
use serde_json::{Value, json};

const TARGET: Duration = Duration::from_millis(10);
const FIRST_TARGET: Duration = Duration::from_millis(20);
const CALLS: usize = 300;
/// Between one call and the next. Agents on their hourly schedule send under two a second in all.
const NEW_REPORTS: usize = 1;

fn main() -> ExitCode {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<f64>().ok());
    let count = numbers.next().map_or(5000, |count| count as usize).max(1);
    let noise = numbers.next().unwrap_or(0.03);
    let report = |node| report(node, noise);
    let sandbox = Sandbox::default();
    let coordinator = Coordinator::start(&sandbox, "--stale-after 1h");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let remote = coordinator.remote();
    let submit = |reports: Vec<Report>, sequence: u64| {
        runtime.block_on(stream::iter(reports).for_each_concurrent(32, async |report| {
            let mut link = Link::open(&remote, report.name.as_str(), "bench").await.expect("a stream");
            link.store(sequence, &report).await;
            link.close().await;
        }));
    };
    (0..count)
        .chunks(500)
        .into_iter()
        .for_each(|some| submit(some.collect_vec().into_par_iter().map(report).collect(), 1));
    println!(
        "{count} simulated nodes of 8 GPUs with noise {noise}, one in 100 failed; each call names them all, shuffled"
    );

    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let mut names = (0..count).map(name).collect_vec();
    let mut call = |verb: &str, gpus: u32, pattern: &str| {
        names.shuffle(&mut rand::rng());
        let container = json!({"resources": {"limits": {"nvidia.com/gpu": gpus.to_string()}}});
        let pod =
            json!({"metadata": {"annotations": {"lanemap/pattern": pattern}}, "spec": {"containers": [container]}});
        let body = json!({"Pod": pod, "Nodes": null, "NodeNames": names}).to_string();
        let started = Instant::now();
        let request = client.post(format!("{}/v1/extender/{verb}", coordinator.url)).content_type("application/json");
        let answer = request.send(body).and_then(|mut answer| answer.body_mut().read_to_vec()).expect("an answer");
        let time = started.elapsed();
        check(&serde_json::from_slice(&answer).expect("JSON"), count);
        time
    };

    let (mut sequence, mut is_met) = (1, true);
    println!("{:28}{:>10}{:>10}{:>10}", "ms, as the caller sees it", "first", "median", "p99");
    let kinds =
        [(1, "all-reduce"), (4, "all-reduce"), (8, "all-reduce"), (4, "all-to-all"), (2, "host"), (6, "pipeline")];
    for (verb, (gpus, pattern)) in [("filter", (4, ""))].into_iter().chain(kinds.map(|kind| ("prioritize", kind))) {
        let first = call(verb, gpus, pattern);
        let after_news = |_| {
            sequence += 1;
            submit((0..NEW_REPORTS).map(|_| report(rand::random_range(0..count))).collect(), sequence);
            call(verb, gpus, pattern)
        };
        let times = (0..CALLS).map(after_news).sorted().collect_vec();
        let figures = [first, times[CALLS / 2], times[CALLS * 99 / 100]];
        println!("{:28}{}", format!("{verb} {gpus} {pattern}"), figures.map(millis).concat());
        is_met &= first <= FIRST_TARGET && figures[2] <= TARGET;
    }

    for format in ["slurm-gres --links", "slurm-nodes", "slurm-topology", &format!("nccl --node {}", name(0))] {
        let started = Instant::now();
        let lines = coordinator.run(&format!("export {format}")).exits(0).stdout.lines().count();
        println!("{:28}{}  ({lines} lines)", format!("export {:.20}", format), millis(started.elapsed()));
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn name(node: usize) -> String {
    format!("gpu-pool-a-{node:05}")
}

/// Each has noise of its own, so that no two nodes' figures are the same.
fn report(node: usize, noise: f64) -> Report {
    let faults = if node % 100 == 99 { &["gpu5:narrow"][..] } else { &[] };
    let machine = simulation(["nvswitch-8", "cube-mesh-8", "pcie-8"][node % 3], &name(node), faults);
    let mut report = probed(&Simulation { noise, seed: rand::random(), ..machine });
    report.labels.insert("rack".into(), format!("r{}", node / 16));
    report
}

fn check(answer: &Value, count: usize) {
    match answer.as_array() {
        Some(scores) => assert!(scores.len() == count && scores.iter().any(|it| it["Score"] == 10)),
        None => assert_eq!(items(&answer["NodeNames"]).len(), count - count / 100),
    }
}

fn millis(time: Duration) -> String {
    format!("{:10.2}", time.as_secs_f64() * 1e3)
}
