//! Runs a trial on real hardware: fill, release, time, check.

mod observe;
mod release;

use itertools::Itertools;
use lanemap_kernels::{Buffer, Event, Mailbox, Stream};
use lanemap_model::{Endpoint, GpuIndex};

use super::Worker;
use super::buffers::{Memory, Shelf};
use super::host_memory::Node;
use crate::trial::{Fault, FaultKind, HostMemory, Job, Sample, Timing, Trial};

/// The mailbox's first slot holds the streams; the rest carry results.
const GATE_SLOT: usize = 0;
const FIRST_RESULT_SLOT: usize = 8;
const MAX_JOBS: usize = (Mailbox::SLOTS - FIRST_RESULT_SLOT) / Mailbox::SLOTS_PER_CHECK;

/// One end of a job.
struct Side {
    shelf: Shelf,
    memory: Memory,
    /// Fills and checks it: its own GPU, or for host memory the job's. Ordinary memory is left to the CPUs.
    keeper: Option<Stream>,
}

/// Who makes a job's copy.
enum Driver {
    Gpu { gpu: GpuIndex, stream: Stream, start: Event, end: Event },
    Cpus(Node),
}

/// A job with everything that it needs.
struct Ready {
    job: Job,
    length: usize,
    salt: u64,
    from: Side,
    to: Side,
    driver: Driver,
}

impl Side {
    fn buffer(&self) -> Result<&Buffer, Fault> {
        match &self.memory {
            Memory::Addressable(buffer) => Ok(buffer),
            Memory::Pageable(..) => {
                Err(Fault::new(FaultKind::Unsupported, None, "a GPU cannot address pageable memory"))
            }
        }
    }
}

impl Worker {
    pub(super) fn run(&mut self, trial: &Trial) -> Result<Sample, Fault> {
        if trial.jobs().count() > MAX_JOBS {
            return Err(Fault::new(FaultKind::Unsupported, None, format!("a trial may hold only {MAX_JOBS} copies")));
        }
        let pairs = |staged| {
            trial
                .jobs()
                .filter(|job| job.flow.through_host == staged)
                .filter_map(|job| job.flow.route.as_peer())
                .collect_vec()
        };
        self.gpus.arrange_peers(&pairs(false), &pairs(true))?;
        let mut lanes = self.make_ready(trial)?;
        if trial.verify {
            fill(&mut lanes)?;
        }
        let mailbox = self.gpus.mailbox();
        let times = release::run(&mut lanes, &mailbox)?;
        let intact = if trial.verify { check(&mut lanes, &mailbox)? } else { vec![true; times.len()] };
        for side in lanes.into_iter().flatten().flat_map(|ready| [ready.from, ready.to]) {
            self.buffers.put_back(side.shelf, side.memory);
        }
        Ok(Sample {
            timings: times
                .into_iter()
                .zip(intact)
                .map(|((start, end), intact)| Timing { start, end, intact })
                .collect(),
        })
    }

    fn make_ready(&mut self, trial: &Trial) -> Result<Vec<Vec<Ready>>, Fault> {
        // Streams and events are numbered per GPU, so that each has only as many as it needs.
        let (mut streams, mut events) = (Vec::new(), Vec::new());
        let mut lanes = Vec::new();
        for (lane, jobs) in trial.lanes.iter().enumerate() {
            let mut ready = Vec::new();
            for &job in jobs {
                let driver = match job.flow.driver() {
                    Endpoint::Numa(id) => Driver::Cpus(self.buffers.node(id)?),
                    Endpoint::Gpu(gpu) => {
                        if !streams.contains(&(gpu, lane)) {
                            streams.push((gpu, lane));
                        }
                        let stream = streams.iter().filter(|(owner, _)| *owner == gpu).count() - 1;
                        let event = 2 * events.iter().filter(|owner| **owner == gpu).count();
                        events.push(gpu);
                        let own = self.gpus.get(gpu)?;
                        Driver::Gpu {
                            gpu,
                            stream: own.stream(stream)?,
                            start: own.event(event)?,
                            end: own.event(event + 1)?,
                        }
                    }
                };
                let (route, user) = (job.flow.route, job.flow.driver().gpu());
                let length = usize::try_from(job.bytes.0).unwrap_or(usize::MAX);
                let (from, to) =
                    (self.side(route.from, job.memory, length, user)?, self.side(route.to, job.memory, length, user)?);
                ready.push(Ready { job, length, salt: rand::random(), from, to, driver });
            }
            lanes.push(ready);
        }
        Ok(lanes)
    }

    fn side(&mut self, end: Endpoint, kind: HostMemory, length: usize, user: Option<GpuIndex>) -> Result<Side, Fault> {
        let shelf = (end, end.numa().map(|_| if user.is_some() { kind } else { HostMemory::Pageable }));
        let (context, keeper) = match end.gpu().or(user) {
            Some(gpu) => self.gpus.get(gpu).and_then(|gpu| Ok((Some(gpu.context), Some(gpu.stream(0)?))))?,
            None => (None, None),
        };
        Ok(Side { shelf, memory: self.buffers.take(shelf, length, context)?, keeper })
    }
}

fn fill(lanes: &mut [Vec<Ready>]) -> Result<(), Fault> {
    for Ready { from, length, salt, .. } in lanes.iter_mut().flatten() {
        match (&mut from.memory, from.keeper) {
            (Memory::Pageable(pages, node), _) => node.fill(&mut pages.as_mut()[..*length], *salt),
            (Memory::Addressable(buffer), keeper) => {
                keeper.map_or(Ok(()), |keeper| keeper.fill(buffer, *length, *salt))?
            }
        }
    }
    Ok(lanes.iter().flatten().filter_map(|ready| ready.from.keeper).try_for_each(|keeper| keeper.finish())?)
}

fn check(lanes: &mut [Vec<Ready>], mailbox: &Result<std::sync::Arc<Mailbox>, Fault>) -> Result<Vec<bool>, Fault> {
    let slot = |job: usize| FIRST_RESULT_SLOT + job * Mailbox::SLOTS_PER_CHECK;
    let mailbox = || mailbox.as_ref().map_err(Fault::clone);
    for (job, Ready { to, length, salt, .. }) in lanes.iter().flatten().enumerate() {
        if let (Memory::Addressable(buffer), Some(keeper)) = (&to.memory, to.keeper) {
            keeper.check(buffer, *length, *salt, mailbox()?, slot(job))?;
        }
    }
    let verdict = |(job, Ready { to, length, salt, .. }): (usize, &mut Ready)| match &mut to.memory {
        Memory::Pageable(pages, node) => Ok(node.is_intact(&mut pages.as_mut()[..*length], *salt)),
        Memory::Addressable(_) => {
            to.keeper.map_or(Ok(()), |keeper| keeper.finish())?;
            Ok(mailbox()?.found_intact(slot(job)))
        }
    };
    lanes.iter_mut().flatten().enumerate().map(verdict).collect()
}
