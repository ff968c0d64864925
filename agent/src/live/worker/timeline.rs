//! Puts the events of several GPUs on one clock.
//!
//! Events compare only within one GPU. But the host sees each pass no sooner than it really does, so the event that
//! was seen most promptly shows how that GPU's clock stands to the host's.

use std::collections::BTreeMap;
use std::time::Instant;

use lanemap_kernels::{Event, Result};
use lanemap_model::{GpuIndex, Nanos};

#[derive(Debug, Clone, Copy)]
pub struct Mark {
    pub gpu: GpuIndex,
    pub event: Event,
}

/// Waits for marks that pass in the order of their lane, and gives the time at which the host saw each.
pub fn observe(lanes: &[Vec<Mark>], released: Instant) -> Result<Vec<Vec<Nanos>>> {
    let mut seen = vec![Vec::new(); lanes.len()];
    while lanes.iter().zip(&seen).any(|(marks, seen)| seen.len() < marks.len()) {
        for (marks, seen) in lanes.iter().zip(&mut seen) {
            if marks.get(seen.len()).map(|mark| mark.event.has_passed()).transpose()? == Some(true) {
                seen.push(released.elapsed().into());
            }
        }
    }
    Ok(seen)
}

/// Each mark's time by its own GPU's clock, shifted onto the host's.
pub fn align(marks: &[(Mark, Nanos)]) -> Result<Vec<Nanos>> {
    let mut origins = BTreeMap::new();
    let mut own = Vec::new();
    for (mark, seen) in marks {
        let origin = *origins.entry(mark.gpu).or_insert(mark.event);
        let time = match mark.event.since(origin)? {
            Some(later) => Nanos::from(later),
            None => Nanos::from(origin.since(mark.event)?.unwrap_or_default()) * -1.0,
        };
        own.push((mark.gpu, time, *seen));
    }
    Ok(shift(&own))
}

fn shift(times: &[(GpuIndex, Nanos, Nanos)]) -> Vec<Nanos> {
    let mut offsets = BTreeMap::new();
    for &(gpu, own, seen) in times {
        offsets.entry(gpu).and_modify(|offset: &mut Nanos| *offset = offset.min(seen - own)).or_insert(seen - own);
    }
    times.iter().map(|(gpu, own, _)| *own + offsets[gpu]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_that_take_turns_do_not_look_concurrent_and_a_late_look_does_no_harm() {
        let time = |gpu, own, seen| (GpuIndex(gpu), Nanos(own), Nanos(seen));
        let times = [time(0, 0.0, 5.0), time(0, 1000.0, 1700.0), time(1, 0.0, 1701.0), time(1, 1000.0, 2010.0)];
        assert_eq!(shift(&times), [5.0, 1005.0, 1010.0, 2010.0].map(Nanos));
    }
}
