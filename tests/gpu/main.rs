//! Tests that need an NVIDIA GPU, run by `make test-gpu`.
//!
//! Those with several GPUs also need `GPU_TWINS_COMMAND`: a program, called as `PROGRAM N[,FAULT:TWIN] COMMAND...`,
//! that shows the first GPU to the command as N devices, each with a real context, and can make one misbehave.
#![allow(clippy::unwrap_used)]

mod one_gpu;
mod twins;

use std::time::{Duration, Instant};

/// Prints how long something took. Times are for the reader: the benchmarks hold the targets.
fn timed<T>(what: &str, work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    let result = work();
    println!("  {what}: {:.3} s", start.elapsed().as_secs_f64());
    (result, start.elapsed())
}
