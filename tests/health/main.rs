//! `lanemap check`, on simulated machines, published figures and a fleet's history.

mod command;
mod fleet;
mod published;
mod survey;

use itertools::Itertools;
use lanemap_model::health::Status;
use lanemap_testkit::items;
use serde_json::Value;
use survey::Outcome;

/// Each warning or failure in an answer, as `severity rule part`.
fn found(answer: &Value) -> Vec<String> {
    let notable = items(&answer["findings"]).iter().filter(|finding| finding["severity"] != "info");
    notable.map(|it| ["severity", "rule", "part"].iter().filter_map(|key| it[key].as_str()).join(" ")).collect()
}

/// A slice of the `verdicts` benchmark.
#[test]
fn noisy_machines_fail_only_where_a_fault_was_injected() {
    for outcome in (0..20).map(Outcome::of) {
        assert!(outcome.healthy.status != Status::Fail && outcome.is_blamed_rightly(), "{outcome}");
    }
}
