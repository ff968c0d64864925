//! The full level's loads, in which every GPU copies at once.

use itertools::{Itertools, iproduct};
use lanemap_model::{Bytes, Engine, Flow, GpuIndex, Initiator, Load, Purpose, Route};

use super::host::DIRECTIONS;
use super::measure::{HOST_BYTES, USUAL_ROUNDS};
use super::peers::{self, INITIATORS};
use super::series::Series;
use super::session::Session;
use crate::trial::Memcpy;

pub fn probe(session: &mut Session) {
    session.phase = "all GPUs at once";
    with_the_host(session);
    let gpus = session.usable_whole_gpus();
    for (done, &gpu) in gpus.iter().enumerate() {
        session.nest_progress(Some((done, gpus.len())));
        around_one_gpu(session, gpu, &gpus);
    }
    session.nest_progress(None);
    in_pairs(session, &gpus);
}

fn with_the_host(session: &mut Session) {
    let homes = session.homes();
    let home = |gpu| Some((*homes.get(&gpu)?, gpu));
    let homes = session.usable_whole_gpus().into_iter().filter_map(home).collect_vec();
    let loads =
        [(Load::AllGpus, &DIRECTIONS[..1]), (Load::AllGpus, &DIRECTIONS[1..]), (Load::AllGpusDuplex, &DIRECTIONS)];
    for (engine, (load, directions)) in iproduct!(Engine::ON_GPU, loads).filter(|_| !homes.is_empty()) {
        let flows =
            iproduct!(&homes, directions).map(|(&(numa, gpu), &way)| Flow::new(Route::host(numa, gpu, way), engine));
        let mut series = [Series::together(flows.map(|flow| Memcpy::new(flow, HOST_BYTES)))];
        session.measure(&mut series, HOST_BYTES, USUAL_ROUNDS);
        session.record(&series[0], load);
    }
}

/// Every other GPU writes to or reads from this one, and then it writes to or reads from every other.
fn around_one_gpu(session: &mut Session, one: GpuIndex, gpus: &[GpuIndex]) {
    let others = gpus.iter().copied().filter(|&other| other != one && session.has_peer_access((one, other)));
    let limit = if session.report.machine.link(one, lanemap_model::LinkEnd::Fabric).is_some() {
        usize::MAX
    } else {
        PEER_LIMIT
    };
    let others = others.take(limit).collect_vec();
    let purposes = [Purpose::AllToOne, Purpose::OneToAll];
    for (purpose, engine, initiator) in iproduct!(purposes, Engine::ON_GPU, INITIATORS).filter(|_| !others.is_empty()) {
        let inward = (purpose == Purpose::AllToOne) == (initiator == Initiator::Source);
        let flow = |&other| if inward { (other, one) } else { (one, other) };
        let flows = others.iter().map(flow).map(|(from, to)| Flow::peer(from, to, engine, initiator)).collect_vec();
        // They all cross the one GPU's links, so together they need no more than one needs alone.
        let share =
            |copy: Memcpy| Memcpy { bytes: Bytes((copy.bytes.0 / flows.len() as u64).max(HOST_BYTES.0)), ..copy };
        let mut series = Series::together(peers::sized_jobs(session, &flows).into_iter().map(share));
        session.sample([&mut series], USUAL_ROUNDS);
        session.record_group(&series, purpose);
    }
}

/// Without NVSwitch, the driver lets a GPU have this many peers at a time.
const PEER_LIMIT: usize = 8;

/// Each round of a tournament, in each direction: every pair copies beside every other GPU's.
fn in_pairs(session: &mut Session, gpus: &[GpuIndex]) {
    for round in peers::tournament(gpus) {
        let direct = round.into_iter().filter(|pair| session.has_peer_access(*pair));
        let there = direct.map(peers::first_flow).collect_vec();
        let back = there.iter().map(|flow| flow.opposite()).collect_vec();
        for flows in [there, back] {
            let is_known =
                session.report.groups.iter().any(|group| group.flows.iter().map(|each| &each.flow).eq(&flows));
            if flows.len() > 1 && !is_known {
                peers::measure_together(session, &flows, Purpose::PeerFlows);
            }
        }
    }
}
