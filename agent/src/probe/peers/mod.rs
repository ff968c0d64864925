//! Copies between GPUs, for every ordered pair.

mod batches;
mod interference;

pub use batches::tournament;
use itertools::{Itertools, iproduct};
use lanemap_model::{Bandwidth, Bytes, Engine, Figure, Flow, Gap, GpuIndex, Initiator, Load, Purpose, Transfer};

use super::Level;
use super::measure::{HOST_BYTES, PEER_BYTES, USUAL_ROUNDS, sizes};
use super::series::Series;
use super::session::Session;
use crate::trial::Memcpy;

/// The lower index first.
pub type Pair = (GpuIndex, GpuIndex);

pub const INITIATORS: [Initiator; 2] = [Initiator::Source, Initiator::Destination];
/// A pair that keeps this much of its rate beside the others in its batch shares nothing with them.
const UNDISTURBED: f64 = 0.93;

pub fn probe(session: &mut Session, level: Level) {
    session.phase = "peer links";
    let pairs = tournament(&session.whole(session.accounted_gpus())).concat();
    let (direct, staged): (Vec<Pair>, Vec<Pair>) = pairs.iter().partition(|pair| session.has_peer_access(**pair));
    for &pair in &staged {
        measure_staged(session, pair, level);
    }
    if level > Level::Quick {
        compare_with_staging(session, &direct);
    }

    // Each pair alone first: it sizes the rest, and is what a batch is checked against.
    let mut guess = None;
    for &pair in &direct {
        measure_alone(session, first_flow(pair), guess);
        guess = session.best_alone(first_flow(pair)).or(guess);
    }
    if level == Level::Quick {
        return;
    }
    let batches = batches::plan(session, &direct);
    for (done, batch) in batches.iter().enumerate() {
        session.nest_progress(Some((done, batches.len())));
        if !(batch.len() > 1 && keeps_its_rates(session, batch) && measure_direct(session, batch)) {
            for pair in batch {
                measure_direct(session, &[*pair]);
            }
        }
        for &(a, b) in batch {
            session.chase(a, b.into());
            session.chase(b, a.into());
        }
    }
    session.nest_progress(None);
    interference::probe(session, &direct);
}

pub fn first_flow((a, b): Pair) -> Flow {
    Flow::peer(a, b, Engine::Copy, Initiator::Source)
}

/// A staged copy passes through the CPU's caches, as a host copy does.
fn least_size(flows: &[Flow]) -> Bytes {
    if flows.iter().any(|flow| flow.through_host) { HOST_BYTES } else { PEER_BYTES }
}

/// Jobs that end together, going by each pair's rate alone.
pub fn sized_jobs(session: &Session, flows: &[Flow]) -> Vec<Memcpy> {
    let pair_rate = |flow: &Flow| {
        let (a, b) = flow.route.as_peer()?;
        session.best_alone(Flow { through_host: flow.through_host, ..first_flow((a.min(b), a.max(b))) })
    };
    let sizes = match flows.iter().map(pair_rate).collect::<Option<Vec<_>>>() {
        Some(rates) => sizes(&rates, least_size(flows)),
        None => vec![least_size(flows); flows.len()],
    };
    let largest = session.largest_sample(flows.iter().flat_map(|flow| flow.route.gpus()));
    flows.iter().zip(sizes).map(|(flow, bytes)| Memcpy::new(*flow, bytes.min(largest))).collect()
}

fn measure_alone(session: &mut Session, flow: Flow, likely_rate: Option<Bandwidth>) {
    let least = least_size(&[flow]);
    let size = likely_rate.map_or(least, |rate| sizes(&[rate], least)[0]);
    let mut series = [Series::together([Memcpy::new(flow, size.min(session.largest_sample(flow.route.gpus())))])];
    session.measure(&mut series, least, USUAL_ROUNDS);
    session.record(&series[0], Load::Alone);
}

/// Without peer access the driver stages a copy in host memory, and no kernel can make it.
fn measure_staged(session: &mut Session, (a, b): Pair, level: Level) {
    let there = Flow::staged(a, b, Engine::Copy);
    measure_alone(session, there, None);
    if level > Level::Quick {
        measure_alone(session, there.opposite(), None);
        let mut duplex = [Series::together(sized_jobs(session, &[there, there.opposite()]))];
        session.measure(&mut duplex, least_size(&[there]), USUAL_ROUNDS);
        session.record(&duplex[0], Load::Duplex);
    }
    for (from, to) in [(a, b), (b, a)] {
        let (flow, figure) = (Flow::peer(from, to, Engine::Kernel, Initiator::Source), Figure::Gap(Gap::Unsupported));
        let (origin, at) = (session.report.origin, session.report.at);
        session.report.record(Transfer {
            flow,
            load: Load::Alone,
            figure,
            bytes: None,
            numa_assumed: false,
            origin,
            at,
        });
    }
}

/// Times one staged copy for each GPU with a PCIe peer, to show where peer access is the slower way.
fn compare_with_staging(session: &mut Session, pairs: &[Pair]) {
    let (graph, mut done) = (session.graph(), Vec::new());
    for &(a, b) in pairs {
        let is_new = !done.contains(&a) && !done.contains(&b);
        if is_new && session.can_stage_at_will(a) && session.is_usable((a, b)) && graph.declared_link(a, b).is_none() {
            measure_alone(session, Flow::staged(a, b, Engine::Copy), None);
            done.extend([a, b]);
        }
    }
}

/// Runs one flow of each pair at once, records that, and says whether each kept its rate alone.
fn keeps_its_rates(session: &mut Session, batch: &[Pair]) -> bool {
    let flows = batch.iter().copied().map(first_flow).collect_vec();
    let series = measure_together(session, &flows, Purpose::PeerFlows);
    flows.iter().enumerate().all(|(job, flow)| {
        let rates = series.figure(job).rate().map(|rate| rate.best).zip(session.best_alone(*flow));
        rates.is_some_and(|(together, alone)| together >= alone * UNDISTURBED)
    })
}

pub fn measure_together(session: &mut Session, flows: &[Flow], purpose: Purpose) -> Series {
    let mut series = [Series::together(sized_jobs(session, flows))];
    session.measure(&mut series, least_size(flows), USUAL_ROUNDS);
    let [series] = series;
    session.record_group(&series, purpose);
    series
}

/// Measures every way of copying within each pair, all pairs at once. A batch that loses a figure records nothing
/// and returns false, since it cannot tell which pair was to blame.
fn measure_direct(session: &mut Session, batch: &[Pair]) -> bool {
    let mut trials = Vec::new();
    for (engine, initiator) in iproduct!(Engine::ON_GPU, INITIATORS) {
        let there = batch.iter().map(|&(a, b)| Flow::peer(a, b, engine, initiator)).collect_vec();
        let back = there.iter().map(|flow| flow.opposite()).collect_vec();
        let both = [&there[..], &back].concat();
        if there[0] != first_flow(batch[0]) {
            trials.push((Load::Alone, there));
        }
        trials.extend([(Load::Alone, back), (Load::Duplex, both)]);
    }
    let mut all = trials.iter().map(|(_, flows)| Series::together(sized_jobs(session, flows))).collect_vec();
    session.measure(&mut all, PEER_BYTES, USUAL_ROUNDS);
    let whole = all.iter().flat_map(|series| &series.gaps).all(Option::is_none);
    if whole || batch.len() == 1 {
        all.iter().zip(&trials).for_each(|(series, (load, _))| session.record(series, *load));
    }
    whole
}
