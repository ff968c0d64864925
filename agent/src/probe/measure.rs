//! How large a sample is, and how many make a figure.

use lanemap_model::{Bandwidth, Bytes, Nanos, Rate};

use super::series::Series;
use super::session::Session;
use crate::trial::Sample;

/// Smaller host copies are flattered by the CPU's caches.
pub const HOST_BYTES: Bytes = Bytes::mib(64);
/// A copy between GPUs lasts a millisecond, so a link that is fast enough for a GPU's cache to matter moves more than
/// that cache holds. On a slow link, this is the least at which whole MiB still let copies end together.
pub const PEER_BYTES: Bytes = Bytes::mib(12);
/// What a copy inside a GPU needs to leave its cache behind, and the most that any sample moves.
pub const LARGEST: Bytes = Bytes::mib(512);
/// Sizes come in steps, so that buffers are reused and identical links get the same sizes.
const STEP: Bytes = Bytes::mib(8);
/// Concurrent copies that overlap less than this were not measured under the load that they are labelled with.
pub const MIN_OVERLAP: f64 = 0.9;
const RESIZES: usize = 5;
/// A median this close to the best sample will not move with more samples.
const STEADY: f64 = 0.95;
/// For samples that differ, and for all on a noisy machine, where two may agree by chance.
pub const USUAL_ROUNDS: usize = 3;
const EXTRA_ROUNDS: usize = 2;
/// While no more than this share of pairs of samples hold a disturbed one, two are seldom disturbed together.
const QUIET: f64 = 0.02;

/// How the first two samples of each lone copy so far compared. Copies that run together vary by themselves.
#[derive(Debug, Default)]
pub struct Repeatability {
    compared: usize,
    disturbed: usize,
}

impl Repeatability {
    fn note(&mut self, series: &[Series]) {
        let lone = series.iter().filter(|series| series.gaps.len() == 1 && series.samples.len() == 2);
        for rate in lone.filter_map(|series| series.figure(0).rate().copied()) {
            self.compared += 1;
            self.disturbed += usize::from(f64::from(1.0 - rate.spread) < STEADY);
        }
    }

    pub fn has_met_a_dip(&self) -> bool {
        self.disturbed > 0
    }

    fn is_quiet(&self) -> bool {
        self.disturbed as f64 <= self.compared as f64 * QUIET
    }
}

/// Sizes, none under `floor`, at which copies of these rates last a millisecond or more and end together.
pub fn sizes(rates: &[Bandwidth], floor: Bytes) -> Vec<Bytes> {
    let slowest = rates.iter().copied().reduce(Bandwidth::min).unwrap_or_default();
    let fastest = rates.iter().copied().reduce(Bandwidth::max).unwrap_or_default();
    // A sick link beside a healthy one gives up its floor before the latter's buffer grows without bound.
    let ample = floor.at(slowest).min(floor.at(fastest) * 2.0);
    let time = ample.max(Nanos::MILLISECOND * 1.05).min(LARGEST.at(fastest));
    let size = |rate: &Bandwidth| {
        let exact = Bytes::moved(*rate, time).0;
        let step = if exact >= 8 * STEP.0 { STEP } else { Bytes::mib(1) };
        Bytes(((exact + step.0 / 2) / step.0).max(1) * step.0)
    };
    rates.iter().map(size).collect()
}

impl Session<'_> {
    /// Samples each series at a size that suits its rate: twice on a quiet machine, `rounds` times if its samples
    /// differ, and more often if it is unsteady.
    pub fn measure(&mut self, series: &mut [Series], floor: Bytes, rounds: usize) {
        // Rates under load differ from the rates alone that the sizes came from, and change again once they fit.
        for _ in 0..RESIZES {
            self.top_up(series, 1);
            series.iter_mut().filter(|series| needs_resizing(series)).for_each(|series| resize(series, floor));
        }
        self.top_up(series, 2);
        self.repeatability.note(series);
        let is_quiet = self.repeatability.is_quiet();
        self.sample(series.iter_mut().filter(|series| !(is_quiet && agrees(series))), USUAL_ROUNDS - 2);
        self.sample(series.iter_mut().filter(|series| !agrees(series)), rounds - USUAL_ROUNDS);
        for _ in 0..EXTRA_ROUNDS {
            self.sample(series.iter_mut().filter(|series| is_unsteady(series)), 1);
        }
        series.iter_mut().for_each(keep_overlapping);
    }

    fn top_up(&mut self, series: &mut [Series], rounds: usize) {
        for round in 1..=rounds {
            self.sample(series.iter_mut().filter(|series| series.samples.len() < round), 1);
        }
    }
}

fn medians(series: &Series) -> Vec<Bandwidth> {
    (0..series.gaps.len()).filter_map(|copy| Bandwidth::median(series.rates(copy))).collect()
}

/// Whether its one sample so far was too short, or had copies that began together and ended apart.
fn needs_resizing(series: &Series) -> bool {
    let [sample] = &series.samples[..] else { return false };
    let is_short = sample.timings.iter().any(|timing| timing.duration() < Nanos::MILLISECOND * 0.95);
    series.gaps.iter().all(Option::is_none) && (is_short || (sample.overlap() < MIN_OVERLAP && !took_turns(sample)))
}

/// One copy began only when another was nearly done.
fn took_turns(sample: &Sample) -> bool {
    let last_start = sample.timings.iter().map(|timing| timing.start).reduce(Nanos::max).unwrap_or_default();
    sample.timings.iter().any(|timing| last_start > timing.start + timing.duration() * 0.75)
}

fn agrees(series: &Series) -> bool {
    (0..series.gaps.len()).all(|copy| series.figure(copy).rate().is_none_or(|rate| rate.spread <= Rate::AGREEMENT))
}

fn is_unsteady(series: &Series) -> bool {
    (0..series.gaps.len()).any(|copy| series.figure(copy).rate().is_some_and(|rate| rate.median < rate.best * STEADY))
}

/// Starts a series again at sizes that suit the rates it showed, if those are other sizes.
fn resize(series: &mut Series, floor: Bytes) {
    let sizes = sizes(&medians(series), floor);
    if series.trial.copies().map(|copy| copy.bytes).ne(sizes.iter().copied()) {
        series.trial.lanes.iter_mut().flatten().zip(sizes).for_each(|(copy, bytes)| copy.bytes = bytes);
        series.samples.clear();
    }
}

/// Drops samples whose copies hardly overlapped. Jobs that never do take turns, so each is charged the whole span.
fn keep_overlapping(series: &mut Series) {
    if series.samples.iter().any(|sample| sample.overlap() >= MIN_OVERLAP) {
        series.samples.retain(|sample| sample.overlap() >= MIN_OVERLAP);
        return;
    }
    series.samples.iter_mut().filter(|sample| took_turns(sample)).for_each(Sample::stretch);
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use lanemap_model::{Engine, Flow};

    use super::*;
    use crate::trial::{Memcpy, Timing};

    fn mib(rates: &[f64]) -> Vec<u64> {
        sizes(&rates.iter().copied().map(Bandwidth).collect_vec(), HOST_BYTES)
            .iter()
            .map(|bytes| bytes.0 >> 20)
            .collect()
    }

    #[test]
    fn sizes_last_a_millisecond_and_end_together() {
        assert_eq!(mib(&[55.2, 54.0]), [64, 64]);
        assert_eq!(mib(&[370.0]), [368]);
        assert_eq!(mib(&[1500.0]), [512]);
        assert_eq!(mib(&[24.0, 16.0]), [96, 64]);
        assert_eq!(mib(&[48.0, 3.0]), [128, 8]);
    }

    #[test]
    fn copies_that_take_turns_share_the_span() {
        let copy = Memcpy::new(Flow::new("numa0-gpu0".parse().unwrap(), Engine::Copy), Bytes(50_000_000));
        let mut series = Series::together([copy, copy]);
        let timing = |start: f64| Timing { start: Nanos(start), end: Nanos(start + 1e6), intact: true };
        series.samples.push(Sample { timings: vec![timing(0.0), timing(1e6)] });
        keep_overlapping(&mut series);
        assert_eq!(medians(&series), [Bandwidth(25.0); 2]);
    }
}
