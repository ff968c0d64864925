//! `lanemap check`, on simulated machines, published figures and a fleet's history.
#![allow(clippy::unwrap_used)]

mod acceptance;
mod command;
mod fleet;
mod lowering;
mod published;
mod stragglers;
mod survey;

use itertools::Itertools;
use lanemap_agent::sim::Simulation;
use lanemap_health::{Severity, Status};
use lanemap_testkit::items;
use serde_json::Value;
use survey::{NOISE, Outcome};

/// Each warning or failure in an answer, as `severity rule part`.
fn found(answer: &Value) -> Vec<String> {
    let notable = items(&answer["findings"]).iter().filter(|finding| finding["severity"] != "info");
    notable.map(|it| ["severity", "rule", "part"].iter().filter_map(|key| it[key].as_str()).join(" ")).collect()
}

/// A slice of the `verdicts` benchmark.
#[test]
fn noisy_machines_fail_only_where_a_fault_was_injected() {
    let of_links = (0..20).map(|seed| Outcome::of(seed, NOISE));
    for outcome in of_links.chain((20..30).map(|seed| Outcome::of_gpu(seed, NOISE))) {
        assert!(outcome.healthy.status != Status::Fail && outcome.is_blamed_rightly(), "{outcome}");
    }
}

fn noisy(machine: &str, options: &[&str]) -> Vec<String> {
    let (name, seed) = machine.split_once(' ').unwrap();
    let faults = options.iter().filter_map(|option| option.parse().ok()).collect();
    let healthy = Simulation::builtin(name, seed.parse().unwrap()).unwrap();
    let simulation = Simulation { noise: 0.3, hide_topology: options.contains(&"hidden"), faults, ..healthy };
    let findings = survey::verdict(&survey::map(&simulation)).findings;
    findings.iter().filter(|it| it.severity > Severity::Info).map(|it| format!("{} {}", it.rule, it.part)).collect()
}

/// GPUs in x8 slots, whose rates have little room to fall, and one whose every pair shares a link with the others.
#[test]
fn a_collapse_is_traced_to_its_gpu_on_irregular_machines() {
    assert_eq!(noisy("random 2442959863", &["gpu3:collapse"]), ["collapse gpu3 peer links"]);
    assert_eq!(noisy("random 3968181616", &["gpu1:collapse"]), ["collapse gpu1 peer links"]);
    assert_eq!(noisy("random 3143413239", &["gpu4:collapse", "hidden"]), ["collapse gpu4 peer links"]);
}

#[test]
fn a_gpu_whose_peers_are_all_on_another_socket_is_not_slow() {
    assert_eq!(noisy("random 24", &[]), [""; 0]);
    assert_eq!(noisy("random 24", &["hidden"]), [""; 0]);
}

#[test]
fn unlucky_samples_do_not_contradict_a_declared_node() {
    assert_eq!(noisy("random 47", &[]), [""; 0]);
}
