//! Finds the limits of one direction by loading many GPUs at once, and narrowing down whatever falls short.
//!
//! A part is a GPU, or all the GPUs behind a known limit. Links form a tree, so a new limit holds whole parts.

use itertools::{Itertools, iproduct};
use lanemap_model::Bandwidth;
use lanemap_model::GpuIndex;
use lanemap_model::GpuSet;
use lanemap_model::infer::{self, Leg, Locality, SharedLimit, fair_rates};

use super::sampler::{GroupSampler, Reading};

/// A total that moves by less than this share has not moved.
const UNMOVED: f64 = 0.05;
/// A part under this share of a group may leave it unnoticed.
const MINOR: f64 = 0.25;
/// How far the best rates of identical GPUs drift apart on a busy host.
const IDENTICAL_GPUS: f64 = 0.8;
/// The effort spent on looking inside known limits: parts in a set, sets considered, and sets loaded.
const MOST_PARTS: usize = 4;
const MOST_SETS: usize = 20_000;
const MOST_LOADS: usize = 400;
/// Far more than any tree needs. It ends a search whose readings waver.
const STEPS_PER_GPU: usize = 6;
const UNREACHABLE: Bandwidth = Bandwidth(f64::INFINITY);

/// Some GPUs, with what they carry if nothing above them is full.
#[derive(Debug, Clone, Copy)]
struct Part {
    gpus: GpuSet,
    gbps: Bandwidth,
}

fn gpus_of(parts: &[Part]) -> GpuSet {
    parts.iter().map(|part| part.gpus).collect()
}

fn sum_of(parts: &[Part]) -> Bandwidth {
    parts.iter().map(|part| part.gbps).sum()
}

pub struct Search<'g, 's, 'a> {
    sampler: &'g mut GroupSampler<'s, 'a>,
    /// Each GPU with its own node, by rising index.
    legs: Vec<Leg>,
    localities: &'g [Locality],
    /// Always what the model makes of the groups recorded so far.
    limits: Vec<SharedLimit>,
    /// A known limit's GPUs, and some of them that showed no narrower one.
    cleared: Vec<(GpuSet, GpuSet)>,
}

impl<'g, 's, 'a> Search<'g, 's, 'a> {
    pub fn new(sampler: &'g mut GroupSampler<'s, 'a>, legs: Vec<Leg>, localities: &'g [Locality]) -> Self {
        Self { sampler, legs, localities, limits: Vec::new(), cleared: Vec::new() }
    }

    pub fn run(mut self) -> Option<()> {
        // What a limit holds directly can change when a narrower one explains it away, and is then searched again.
        let mut searched: Vec<Vec<GpuSet>> = Vec::new();
        let layout = |parts: &[Part]| parts.iter().map(|part| part.gpus).collect_vec();
        for _ in 0..STEPS_PER_GPU * self.legs.len() {
            let parts = self.parts(self.legs.iter().map(|leg| leg.gpu).collect(), |_| true);
            if parts.len() > 1 && !searched.contains(&layout(&parts)) {
                searched.push(layout(&parts));
                self.try_parts(&parts, &parts, UNREACHABLE)?;
                continue;
            }
            // The limit's own GPUs come first, to tell its layout from the same parts with nothing above them.
            let inside = |limit: &SharedLimit| [vec![limit.gpus], layout(&self.parts_inside(limit.gpus))].concat();
            let is_due = |limit: &&SharedLimit| !searched.contains(&inside(limit));
            let Some(limit) = self.limits.iter().rfind(is_due).copied() else { break };
            searched.push(inside(&limit));
            self.look_inside(limit)?;
        }
        Some(())
    }

    fn parts_inside(&self, gpus: GpuSet) -> Vec<Part> {
        self.parts(gpus, |limit| limit.gpus != gpus && limit.gpus.is_within(gpus))
    }

    fn legs(&self, gpus: GpuSet) -> Vec<Leg> {
        self.legs.iter().copied().filter(|leg| gpus.contains(leg.gpu)).collect()
    }

    fn parts(&self, gpus: GpuSet, counts: impl Fn(&SharedLimit) -> bool) -> Vec<Part> {
        let limits = self.limits.iter().copied().filter(counts).collect_vec();
        let widest = |gpu: GpuIndex| {
            limits.iter().rfind(|limit| limit.gpus.contains(gpu)).map_or(gpu.into(), |it| it.gpus & gpus)
        };
        let part = |gpus| Part { gpus, gbps: fair_rates(&self.legs(gpus), &limits).into_iter().sum() };
        gpus.iter().map(widest).unique().map(part).collect()
    }

    /// The legs of some parts, each with its rate if nothing above its part is full.
    fn demand(&self, parts: &[Part]) -> (Vec<Leg>, Vec<Bandwidth>) {
        let is_inside = |limit: &SharedLimit| parts.iter().any(|part| limit.gpus.is_within(part.gpus));
        let legs = self.legs(gpus_of(parts));
        let rates = fair_rates(&legs, &self.limits.iter().copied().filter(is_inside).collect_vec());
        (legs, rates)
    }

    /// The legs of some GPUs, each with its rate under the known limits and one more.
    fn shares(&self, gpus: GpuSet, supposed: SharedLimit) -> (Vec<Leg>, Vec<Bandwidth>) {
        let legs = self.legs(gpus);
        let rates = fair_rates(&legs, &[&self.limits[..], &[supposed]].concat());
        (legs, rates)
    }

    /// Loads some of `siblings`, which are behind a limit of `ceiling`. True if that taught a new limit.
    fn try_parts(&mut self, parts: &[Part], siblings: &[Part], ceiling: Bandwidth) -> Option<bool> {
        let (legs, rates) = self.demand(parts);
        let enough = sum_of(parts).min(ceiling) * self.sampler.noise.bar();
        let reading = self.sampler.read(&legs, &rates, enough)?;
        if reading.best >= enough {
            if ceiling == UNREACHABLE {
                self.sampler.record(&reading);
            }
            return Some(false);
        }
        let (culprits, total) = self.narrow_down(parts.to_vec(), reading.best, ceiling)?;
        let found = self.measure(SharedLimit { gpus: gpus_of(&culprits), numa: None, gbps: total, is_clear: true })?;
        let may_belong = |part: &&Part| !part.gpus.meets(gpus_of(parts)) || part.gbps < sum_of(&culprits) * MINOR;
        let doubtful =
            siblings.iter().filter(|part| !part.gpus.meets(found.0.gpus)).filter(may_belong).copied().collect_vec();
        let known = self.limits.iter().map(|limit| limit.gpus).collect_vec();
        self.complete(found, &doubtful)?;
        Some(self.limits.iter().any(|limit| !known.contains(&limit.gpus)))
    }

    /// Drops parts, many at a time at first, for as long as the rest stay as overloaded. Those left fill one link.
    fn narrow_down(
        &mut self,
        mut parts: Vec<Part>,
        mut total: Bandwidth,
        ceiling: Bandwidth,
    ) -> Option<(Vec<Part>, Bandwidth)> {
        let mut kept_share = total / sum_of(&parts);
        let mut count = parts.len();
        while count > 1 {
            count = count.div_ceil(2);
            let mut at = 0;
            while at < parts.len() {
                let end = parts.len().min(at + count);
                let rest = [&parts[..at], &parts[end..]].concat();
                if rest.len() > 1 {
                    let (legs, rates) = self.demand(&rest);
                    let relief = UNMOVED.min(sum_of(&parts[at..end]) / sum_of(&rest) / 2.0);
                    let relieved = sum_of(&rest) * kept_share * (1.0 + relief);
                    let enough = relieved.min(sum_of(&rest).min(ceiling) * self.sampler.noise.bar());
                    let best = self.sampler.read(&legs, &rates, enough)?.best;
                    if best < enough {
                        (kept_share, total, parts) = (kept_share.max(best / sum_of(&rest)), best, rest);
                        continue;
                    }
                }
                at = end;
            }
        }
        Some((parts, total))
    }

    /// The most that a supposed limit's GPUs carry together.
    fn measure(&mut self, supposed: SharedLimit) -> Option<(SharedLimit, Reading)> {
        let (legs, rates) = self.shares(supposed.gpus, supposed);
        let reading = self.sampler.read_fitted(&legs, &rates, UNREACHABLE)?;
        Some((SharedLimit { gbps: reading.best, ..supposed }, reading))
    }

    /// Finds which of `doubtful` are behind a limit too, and records all that is to be learnt of it.
    fn complete(&mut self, (mut limit, mut reading): (SharedLimit, Reading), doubtful: &[Part]) -> Option<()> {
        let mut others = GpuSet::default();
        if doubtful.len() > 1 && self.adds_nothing(limit, doubtful)? {
            others = gpus_of(doubtful);
        } else {
            for part in doubtful {
                if self.adds_nothing(limit, &[*part])? {
                    others = others | part.gpus;
                }
            }
        }
        if !others.is_empty() {
            (limit, reading) = self.measure(SharedLimit { gpus: limit.gpus | others, ..limit })?;
        }
        self.sampler.record(&reading);
        self.reconsider();
        // Wider limits were measured with jobs sized in ignorance of this one.
        for wider in self.limits.clone().into_iter().filter(|it| limit.gpus.is_within(it.gpus) && it.gpus != limit.gpus)
        {
            let (_, reading) = self.measure(wider)?;
            self.sampler.record(&reading);
        }
        if self.limits.iter().any(|known| known.gpus == limit.gpus && known.is_clear) {
            let (legs, rates) = self.shares(limit.gpus, limit);
            self.sampler.confirm_by_kernel(&legs, &rates, limit.gbps)?;
            self.try_another_node(limit, &legs)?;
        }
        self.reconsider();
        Some(())
    }

    fn adds_nothing(&mut self, limit: SharedLimit, parts: &[Part]) -> Option<bool> {
        let (legs, rates) = self.shares(limit.gpus | gpus_of(parts), limit);
        let enough = limit.gbps + (limit.gbps * UNMOVED).min(sum_of(parts) / 2.0);
        Some(self.sampler.read_fitted(&legs, &rates, enough)?.best < enough)
    }

    /// Moves one GPU's buffer to another node. That gets round a node's memory, but not round a switch, so the move
    /// is the one that would gain the most if the limit were memory.
    fn try_another_node(&mut self, limit: SharedLimit, legs: &[Leg]) -> Option<()> {
        let Ok(home) = legs.iter().map(|leg| leg.numa).all_equal_value() else { return Some(()) };
        let as_memory = |known: &SharedLimit| SharedLimit {
            numa: known.numa.or((known.gpus == limit.gpus).then_some(home)),
            ..*known
        };
        let limits = self.limits.iter().map(as_memory).collect_vec();
        let elsewhere = self.sampler.session.memory_nodes.iter().filter(|numa| **numa != home);
        let moves = iproduct!(0..legs.len(), elsewhere).filter_map(|(at, numa)| {
            let mut moved = legs.to_vec();
            moved[at] = self.sampler.leg(*numa, legs[at].gpu)?;
            Some((fair_rates(&moved, &limits), moved))
        });
        let total = |rates: &[Bandwidth]| rates.iter().copied().sum::<Bandwidth>();
        let Some((rates, legs)) = moves.max_by(|a, b| total(&a.0).total_cmp(&total(&b.0))) else { return Some(()) };
        let reading = self.sampler.read_fitted(&legs, &rates, limit.gbps * 1.2)?;
        self.sampler.record(&reading);
        Some(())
    }

    /// A full limit hides the narrower ones behind it, so these show only in sets too small to fill it. Stops at the
    /// first that it finds.
    fn look_inside(&mut self, SharedLimit { gpus, gbps: ceiling, .. }: SharedLimit) -> Option<()> {
        let mut parts = self.parts_inside(gpus);
        // A part that fills this limit by itself is behind no narrower one.
        // So is one that falls short of such a part only by what a busy host takes: hunting behind those finds only noise.
        let fills_it = |gbps: Bandwidth| gbps >= ceiling * self.sampler.noise.bar();
        let filler = parts.iter().map(|part| part.gbps).filter(|gbps| fills_it(*gbps)).reduce(Bandwidth::max);
        let matches_filler =
            |part: &Part| part.gpus.len() == 1 && filler.is_some_and(|filler| part.gbps >= filler * IDENTICAL_GPUS);
        parts.retain(|part| !fills_it(part.gbps) && !matches_filler(part));
        let sets = (2..=MOST_PARTS).flat_map(|count| parts.iter().copied().combinations(count));
        for mut set in sets.take(MOST_SETS) {
            let least = set.iter().map(|part| part.gbps).fold(UNREACHABLE, Bandwidth::min);
            let members = gpus_of(&set);
            let covers = |&(limit, cleared): &(GpuSet, GpuSet)| limit == gpus && members.is_within(cleared);
            let is_settled = members == gpus || self.cleared.iter().any(covers);
            if is_settled || sum_of(&set) - least >= ceiling || self.cleared.len() == MOST_LOADS {
                continue;
            }
            for part in parts.iter().rev().filter(|part| !part.gpus.meets(members)) {
                if sum_of(&set) + part.gbps <= ceiling {
                    set.push(*part);
                }
            }
            if self.try_parts(&set, &parts, ceiling)? {
                break;
            }
            self.cleared.push((gpus, gpus_of(&set)));
        }
        Some(())
    }

    fn reconsider(&mut self) {
        self.limits = infer::home_limits(&self.sampler.session.report, self.localities, self.sampler.direction);
    }
}
