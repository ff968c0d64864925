//! Each GPU by itself: its host link from each NUMA node, the copy inside it, and its latency to host memory.

use itertools::{Itertools, iproduct};
use lanemap_model::{Bandwidth, Direction, Engine, Flow, GpuIndex, GpuState, Load, NumaId, Route};

use super::Level;
use super::measure::{HOST_BYTES, USUAL_ROUNDS, sizes};
use super::series::Series;
use super::session::Session;
use crate::trial::Memcpy;

pub const DIRECTIONS: [Direction; 2] = [Direction::ToGpu, Direction::ToHost];

pub fn probe(session: &mut Session, level: Level) {
    session.phase = "host links";
    let gpus = session.accounted_gpus();
    let homes = session.homes();
    let links = iproduct!(&gpus, &session.memory_nodes).map(|(&gpu, &numa)| (numa, gpu));
    let links = links.filter(|(numa, gpu)| level > Level::Quick || homes.get(gpu) == Some(numa)).collect_vec();
    // One noisy moment matters less where there are many similar figures to compare.
    let rounds = if level == Level::Quick || links.len() > 4 { USUAL_ROUNDS } else { 5 };

    // This also wakes an idle link, so it comes first.
    homes.into_iter().for_each(|(gpu, numa)| read_under_load(session, gpu, numa));

    let host_flows = iproduct!(&links, Engine::ON_GPU, DIRECTIONS)
        .map(|(&(numa, gpu), engine, direction)| Flow::new(Route::host(numa, gpu, direction), engine));
    let mut alone = host_flows.map(|flow| Series::together([Memcpy::new(flow, HOST_BYTES)])).collect_vec();
    let inside = |(&gpu, engine)| Memcpy::new(Flow::new(Route::new(gpu, gpu), engine), session.largest_sample([gpu]));
    let ways_inside =
        gpus.iter().flat_map(|gpu| iproduct!([gpu], session.engines(Route::new(*gpu, *gpu)).iter().copied()));
    let mut local = ways_inside.map(|each| Series::together([inside(each)])).collect_vec();
    session.measure(&mut alone, HOST_BYTES, rounds);
    session.sample(&mut local, USUAL_ROUNDS);
    alone.iter().chain(&local).for_each(|series| session.record(series, Load::Alone));

    if level > Level::Quick {
        let mut duplex = iproduct!(&links, Engine::ON_GPU)
            .map(|(&(numa, gpu), engine)| Series::together(both_ways(session, numa, gpu, engine)))
            .collect_vec();
        session.measure(&mut duplex, HOST_BYTES, rounds);
        duplex.iter().for_each(|series| session.record(series, Load::Duplex));
    }

    for (&(numa, gpu), _) in iproduct!(&links, 0..2) {
        session.chase(gpu, numa.into());
    }
    session.homes().into_iter().for_each(|(gpu, numa)| read_under_load(session, gpu, numa));
}

fn both_ways(session: &Session, numa: NumaId, gpu: GpuIndex, engine: Engine) -> Vec<Memcpy> {
    let flows = DIRECTIONS.map(|direction| Flow::new(Route::host(numa, gpu, direction), engine));
    let mut rates: Vec<Bandwidth> = flows.iter().filter_map(|flow| session.best_alone(*flow)).collect();
    if let (Engine::Kernel, [a, b]) = (engine, &mut rates[..]) {
        // Equal sizes let one kernel carry both directions, which then keep in step.
        *a = a.min(*b);
        *b = *a;
    }
    let sizes = if rates.len() == flows.len() { sizes(&rates, HOST_BYTES) } else { vec![HOST_BYTES; 2] };
    flows.into_iter().zip(sizes).map(|(flow, bytes)| Memcpy::new(flow, bytes)).collect()
}

/// A link may still be training up when it is first read, so of two readings the better stands.
fn read_under_load(session: &mut Session, index: GpuIndex, numa: NumaId) {
    let usable =
        session.report.machine.gpu(index).is_some_and(|gpu| matches!(gpu.state, GpuState::Ok | GpuState::Corrupt));
    if !usable || session.is_stopped() {
        return;
    }
    let seen = match session.hardware.watch(index, numa) {
        Ok(seen) => seen,
        Err(fault) => {
            session.blame(Flow::new(Route::new(numa, index), Engine::Copy), &fault);
            return;
        }
    };
    let Some(gpu) = session.report.machine.gpu_mut(index) else { return };
    let link = &mut gpu.pcie;
    if seen.pcie.nominal().is_some() && (!link.under_load || seen.pcie.nominal() > link.current.nominal()) {
        (link.current, link.under_load) = (seen.pcie, true);
    }
    link.new_replays = seen.replays.zip(link.replays).map(|(now, before)| now.saturating_sub(before));
    gpu.loaded_clock_mhz = gpu.loaded_clock_mhz.max(seen.clock_mhz);
    gpu.loaded_memory_clock_mhz = gpu.loaded_memory_clock_mhz.max(seen.memory_clock_mhz);
}
