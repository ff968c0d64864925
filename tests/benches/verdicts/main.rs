//! Grades `check` on seeded simulated machines, and times the rules. Arguments: how many machines get a
//! link's or driver's fault, the first seed, and the noise. Half as many again get a fault inside a GPU.

#[path = "../../health/survey.rs"]
mod survey;

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use itertools::Itertools;
use lanemap_agent::sim::{Defect, Simulation};
use lanemap_health::{self as health, Severity, Status, Thresholds};
use lanemap_health::{Cohorts, Record, Summary};
use rayon::prelude::*;
use strum::VariantArray;
use survey::{NOISE, Outcome};

fn main() -> ExitCode {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<f64>().ok());
    let (count, first) = (numbers.next().unwrap_or(1000.0) as u64, numbers.next().unwrap_or(0.0) as u64);
    let noise = numbers.next().unwrap_or(NOISE);
    let of_links = (first..first + count).into_par_iter().map(|seed| Outcome::of(seed, noise));
    let of_gpus = (first + count..first + count + count / 2).into_par_iter().map(|seed| Outcome::of_gpu(seed, noise));
    let outcomes: Vec<Outcome> = of_links.chain(of_gpus).collect();

    let statuses = outcomes.iter().counts_by(|outcome| outcome.healthy.status);
    let tally = Status::VARIANTS.iter().map(|status| format!("{} {status}", statuses.get(status).unwrap_or(&0)));
    println!("{} simulated machines with noise {noise}, while healthy: {}", outcomes.len(), tally.format(", "));
    let warnings = outcomes.iter().flat_map(|it| &it.healthy.findings).filter(|it| it.severity == Severity::Warn);
    for (rule, count) in warnings.counts_by(|finding| finding.rule).into_iter().sorted() {
        println!("  {count} warnings of {rule}");
    }
    println!("\n{:<12} {:>8} {:>14}", "fault", "injected", "blamed rightly");
    for defect in Defect::VARIANTS {
        let injected = outcomes.iter().filter(|outcome| outcome.fault.defect == *defect).collect_vec();
        let right = injected.iter().filter(|outcome| outcome.is_blamed_rightly()).count();
        println!("{:<12} {:>8} {right:>14}", defect.to_string(), injected.len());
    }
    let same = outcomes.iter().filter(|outcome| outcome.is_indistinguishable()).count();
    println!("\n{same} uplinks had one GPU behind an undeclared link, and count as that GPU's host link.");

    let is_wrong = |outcome: &&Outcome| outcome.healthy.status == Status::Fail || !outcome.is_blamed_rightly();
    let wrong =
        outcomes.iter().filter(is_wrong).inspect(|it| println!("wrong (healthy: {}): {it}", it.healthy.status)).count();
    time_the_rules();
    if wrong == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn time_the_rules() {
    println!(
        "\n{:<12} {:>9} {:>10} {:>18} {:>18}",
        "machine", "transfers", "judge", "record and tally", "against the fleet"
    );
    let thresholds = Thresholds::default();
    for name in ["nvswitch-1", "nvswitch-8", "cube-mesh-8", "pcie-8", "nvswitch-32"] {
        let map = survey::map(&Simulation { noise: 0.3, ..Simulation::builtin(name, 1).expect("a built-in machine") });
        let verdict = survey::verdict(&map);
        let summary = Summary::of(&map.report, &verdict);
        let (mut cohorts, mut record) = (Cohorts::default(), Record::default());
        (0..10_000).for_each(|_| cohorts.add(&summary));
        let judge = median_time(|| health::judge(&map, &thresholds));
        let ingest = median_time(|| {
            let latest = Summary::of(&map.report, &verdict);
            record.observe(&map.report, &verdict, &latest, &thresholds);
            cohorts.remove(&summary);
            cohorts.add(&latest);
            (record.verdict(&map.report, &verdict, &thresholds), record.to_bytes())
        });
        let compare = median_time(|| cohorts.compare(&summary, &map.report, &thresholds));
        println!("{name:<12} {:>9} {judge:>10.1?} {ingest:>18.1?} {compare:>18.1?}", map.report.transfers.len());
    }
}

fn median_time<T>(mut work: impl FnMut() -> T) -> Duration {
    let time = |_| {
        let start = Instant::now();
        black_box(work());
        start.elapsed()
    };
    (0..201).map(time).sorted().nth(100).unwrap_or_default()
}
