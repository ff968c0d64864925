//! How much of 1,000 random machines' hidden topology a standard map recovers. Every figure is simulated.
//!
//! `cargo bench -p lanemap --bench inference -- [FIRST_SEED [MACHINES]]`

mod grade;

use std::process::ExitCode;
use std::time::Instant;

use grade::{Marks, mark};
use itertools::Itertools;
use lanemap_agent::probe::{self, Options};
use lanemap_agent::sim::{Place, Simulation};
use lanemap_model::Nanos;
use lanemap_model::infer::infer;
use rayon::prelude::*;

/// Each level of noise, with the share of machines that must come out wholly right.
const TARGETS: [(f64, f64); 3] = [(0.0, 1.0), (0.005, 0.99), (0.2, 0.99)];

fn main() -> ExitCode {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse::<u64>().ok());
    let (first, count) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(1000).max(1));
    println!("{count} simulated machines from seed {first}, with their topology hidden");
    let met = TARGETS.map(|(noise, target)| {
        let all: Vec<Marks> = (first..first + count).into_par_iter().map(|seed| mark(seed, noise)).collect();
        summarise(&all, noise, target)
    });
    time_inference();
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn summarise(all: &[Marks], noise: f64, target: f64) -> bool {
    let right = all.iter().filter(|marks| marks.errors.is_empty()).count();
    let is_met = right as f64 >= target * all.len() as f64;
    let verdict = if is_met { "met" } else { "MISSED" };
    println!("\nnoise {noise}: {right} of {} wholly right (target {}%: {verdict})", all.len(), target * 100.0);
    let found = |kind: fn(&&Place) -> bool| all.iter().flat_map(|marks| &marks.found).filter(kind).count();
    println!(
        "  limits found: {} uplinks, {} memories, {} between sockets; {} more implied by a wider limit",
        found(|place| matches!(place, Place::Uplink(_))),
        found(|place| matches!(place, Place::Memory(_))),
        found(|place| matches!(place, Place::Sockets(_))),
        all.iter().map(|marks| marks.implied).sum::<usize>(),
    );
    let errors =
        all.iter().flat_map(|marks| marks.capacity_errors.iter().copied()).sorted_by(f64::total_cmp).collect_vec();
    if let Some(worst) = errors.last() {
        println!("  capacity error: median {:.1}%, worst {:.1}%", errors[errors.len() / 2] * 100.0, worst * 100.0);
    }
    println!("  GPUs placed on their node: {}", all.iter().map(|marks| marks.placed).sum::<usize>());
    println!(
        "  median link time of a map: {}",
        Nanos::median(all.iter().map(|marks| marks.link_time)).unwrap_or_default()
    );
    for marks in all {
        marks.errors.iter().for_each(|error| println!("  seed {}: {error}", marks.seed));
    }
    is_met
}

/// A coordinator infers on every report that it takes in.
fn time_inference() {
    const REPEATS: u32 = 2000;
    println!("\ntime to infer from a standard map, on this machine");
    for name in ["nvswitch-8", "pcie-8", "pcie-16", "nvswitch-72"] {
        let mut hardware = Simulation::builtin(name, 0).and_then(|it| it.hardware().ok()).expect("a built-in machine");
        let report = probe::run(&mut hardware, &Options::default(), &()).expect("a map");
        let started = Instant::now();
        (0..REPEATS).for_each(|_| drop(std::hint::black_box(infer(std::hint::black_box(&report)))));
        println!("  {name}: {} ({} groups)", Nanos::from(started.elapsed() / REPEATS), report.groups.len());
    }
}
