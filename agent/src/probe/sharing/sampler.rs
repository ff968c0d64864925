//! Reads what a group of host copies carries, with as many samples as the answer needs.

use itertools::Itertools;
use lanemap_model::infer::{self, Leg};
use lanemap_model::{
    Bandwidth, Bytes, Direction, Engine, Flow, Gap, GpuIndex, Group, Load, Nanos, NumaId, Purpose, Route, stats,
};

use crate::probe::recheck;
use crate::probe::series::Series;
use crate::probe::session::Session;
use crate::trial::{Memcpy, Sample};

/// With the other jobs, the largest of a group is past the host's caches.
const LARGEST_JOB: Bytes = Bytes::mib(32);
const SHORTEST: Nanos = Nanos(1.1e6);
/// Coarser steps would show as jobs that end apart.
const STEP: Bytes = Bytes::kib(64);
const GOOD_OVERLAP: f64 = 0.97;
const MOST_REFITS: usize = 6;
/// Kernels that carry this many times what copy engines did have got round their limit.
const OUTDONE: f64 = 1.06;
/// The least noise of a machine whose rates dip now and then, though its typical figure shows none.
const WITH_DIPS: f64 = 0.025;

/// How much of its rate a sample may lose on this machine.
#[derive(Debug, Clone, Copy)]
pub struct Noise(f64);

impl Noise {
    /// The few samples of one figure span about half of the whole range.
    pub fn of(session: &Session) -> Self {
        let alone =
            session.report.transfers.iter().filter(|it| it.load == Load::Alone && it.flow.route.as_host().is_some());
        let spreads = alone.filter_map(|it| Some(it.figure.rate()?.spread));
        let usual = stats::typical(spreads).map_or(0.0, |spread| f64::from(spread) * 2.0);
        Self(if session.repeatability.has_met_a_dip() { usual.max(WITH_DIPS) } else { usual })
    }

    /// After this many samples, the best is all but certain to be within 5% of the truth.
    pub fn samples(self) -> usize {
        ((self.0 * 250.0) as usize).clamp(2, 40)
    }

    /// A group that reaches this share of what is expected has met no new limit.
    pub fn bar(self) -> f64 {
        1.0 - (self.0 / 5.0).clamp(0.07, 0.15)
    }
}

pub struct Reading {
    series: Series,
    pub best: Bandwidth,
}

pub struct GroupSampler<'s, 'a> {
    pub session: &'s mut Session<'a>,
    pub direction: Direction,
    pub noise: Noise,
}

impl GroupSampler<'_, '_> {
    /// These routes with their rates alone, which on a noisy machine are first given more samples.
    pub fn steady_legs(&mut self, routes: &[(NumaId, GpuIndex)]) -> Vec<Leg> {
        let flows = routes.iter().map(|&(numa, gpu)| self.flow(numa, gpu, Engine::Copy)).collect_vec();
        let rounds = self.noise.samples() / 5;
        if rounds > 0 {
            recheck::add_samples(self.session, &flows, rounds);
        }
        routes.iter().filter_map(|&(numa, gpu)| self.leg(numa, gpu)).collect()
    }

    pub fn leg(&self, numa: NumaId, gpu: GpuIndex) -> Option<Leg> {
        Leg::measured(&self.session.report, numa, gpu, self.direction)
    }

    /// Jobs are sized to end together at these rates, so the total shows how overloaded the fullest link is.
    ///
    /// Noise only lowers a total, so one sample that reaches `enough` settles the matter.
    pub fn read(&mut self, legs: &[Leg], rates: &[Bandwidth], enough: Bandwidth) -> Option<Reading> {
        let first = self.begin(legs, rates, Engine::Copy)?;
        self.finish(first, enough)
    }

    /// As [`GroupSampler::read`], but resized until the jobs do end together, so the total is the most that they can carry.
    pub fn read_fitted(&mut self, legs: &[Leg], rates: &[Bandwidth], enough: Bandwidth) -> Option<Reading> {
        let overlap = |reading: &Reading| reading.series.samples.first().map_or(0.0, Sample::overlap);
        let mut reading = self.begin(legs, rates, Engine::Copy)?;
        for _ in 0..MOST_REFITS {
            if reading.best >= enough || overlap(&reading) >= GOOD_OVERLAP {
                break;
            }
            let seen = (0..legs.len()).flat_map(|job| reading.series.rates(job)).collect_vec();
            let refitted = self.begin(legs, &seen, Engine::Copy)?;
            // Copies that take turns overlap at no size, and their total is right at any.
            if overlap(&refitted) <= overlap(&reading) + 0.002 {
                break;
            }
            reading = refitted;
        }
        self.finish(reading, enough)
    }

    /// What only copy engines share is no link, and kernels that carry more than `capacity` show it.
    pub fn confirm_by_kernel(&mut self, legs: &[Leg], rates: &[Bandwidth], capacity: Bandwidth) -> Option<()> {
        let mut reading = self.begin(legs, rates, Engine::Kernel)?;
        for _ in 0..self.noise.samples() / 10 {
            self.sample(&mut reading)?;
        }
        // Their total then stands for the capacity, so it needs as many samples as any other.
        if reading.best > capacity * OUTDONE {
            reading = self.finish(reading, legs.iter().map(|leg| leg.alone).sum())?;
        }
        self.record(&reading);
        Some(())
    }

    /// Of two groups of the same flows, the better stands.
    pub fn record(&mut self, reading: &Reading) {
        let is_same =
            |group: &Group| group.flows.iter().map(|it| it.flow).eq(reading.series.trial.copies().map(|job| job.flow));
        let groups = &mut self.session.report.groups;
        groups.retain(|group| !is_same(group) || group.total.rate().is_some_and(|total| total.best >= reading.best));
        if !groups.iter().any(is_same) {
            self.session.record_group(&reading.series, Purpose::Sharing);
            if let Some(group) = self.session.report.groups.last_mut().filter(|group| infer::took_turns(group)) {
                group.flows.iter_mut().for_each(|member| member.gbps = None);
            }
        }
    }

    fn flow(&self, numa: NumaId, gpu: GpuIndex, engine: Engine) -> Flow {
        Flow::new(Route::host(numa, gpu, self.direction), engine)
    }

    fn begin(&mut self, legs: &[Leg], rates: &[Bandwidth], engine: Engine) -> Option<Reading> {
        let fastest = rates.iter().copied().reduce(Bandwidth::max)?;
        let room = self.session.largest_sample(legs.iter().map(|leg| leg.gpu));
        let time = LARGEST_JOB.at(fastest).max(SHORTEST).min(room.at(fastest));
        let job = |(leg, rate): (&Leg, &Bandwidth)| {
            let bytes = Bytes(Bytes::moved(*rate, time).0.max(1).next_multiple_of(STEP.0));
            Memcpy::new(self.flow(leg.numa, leg.gpu, engine), bytes)
        };
        let mut reading = Reading { series: Series::together(legs.iter().zip(rates).map(job)), best: Bandwidth(0.0) };
        self.sample(&mut reading)?;
        Some(reading)
    }

    fn finish(&mut self, mut reading: Reading, enough: Bandwidth) -> Option<Reading> {
        while reading.best < enough && reading.series.samples.len() < self.noise.samples() {
            self.sample(&mut reading)?;
        }
        Some(reading)
    }

    fn sample(&mut self, reading: &mut Reading) -> Option<()> {
        let (series, before) = (&mut reading.series, reading.best);
        let taken = series.samples.len();
        self.session.sample([&mut *series], 1);
        // No GPU is to blame for a group that fails only as a whole, so the group itself must tell of it.
        if series.gaps.iter().all(|gap| gap.is_some_and(Gap::is_failure)) {
            self.session.record_group(series, Purpose::Sharing);
        }
        let sample = series.samples.get(taken).filter(|_| series.gaps.iter().all(Option::is_none))?;
        reading.best = before.max(sample.total(&series.trial));
        Some(())
    }
}
