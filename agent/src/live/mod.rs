//! This machine's real hardware.
//!
//! A driver call can hang for good or take its process down, so only a child process, the worker, talks to the driver.
//! The parent keeps the results, and on a deadline kills the worker and starts another.

pub mod cache;
mod child;
mod discover;
mod protocol;
pub mod visible;
pub mod worker;
mod xid;

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use child::{Child, Lost};
use lanemap_model::{Bytes, Endpoint, Gbps, GpuIndex, Nanos, NumaId, Vitals};
use protocol::{Identity, Request};
use serde::de::DeserializeOwned;

use crate::probe::{Level, Options, Stop};
use crate::trial::{Discovery, Fault, FaultKind, Hardware, Sample, Trial, UnderLoad};

/// Without persistence mode, the driver takes seconds to wake each GPU.
const DRIVER_PATIENCE: Duration = Duration::from_secs(30);
const TRIAL_PATIENCE: Duration = Duration::from_secs(2);
/// The slowest link that still counts as working: PCIe Gen1 x1.
const SLOWEST_LINK: Gbps = Gbps(0.2);

pub struct Live {
    worker: Option<Child>,
    /// Held from discovery on, so that two Lanemaps never measure each other.
    lock: Option<File>,
    copies: bool,
    stop: Stop,
    options: Options,
    began: Instant,
    /// Every GPU that the driver shows, and those of them that a new worker must start.
    known: Vec<Identity>,
    started: Vec<Identity>,
}

impl Live {
    pub fn for_copying(options: &Options, stop: &Stop) -> Self {
        let mut live = Self::for_looking();
        (live.copies, live.options, live.stop) = (true, options.clone(), stop.clone());
        live
    }

    /// Takes no lock and prepares no buffers.
    pub fn for_looking() -> Self {
        Self {
            worker: None,
            lock: None,
            copies: false,
            stop: Stop::default(),
            options: Options::default(),
            began: Instant::now(),
            known: Vec::new(),
            started: Vec::new(),
        }
    }

    pub fn vitals(&mut self) -> Result<Vitals, Fault> {
        let mut vitals: Vitals = self.ask(&Request::Vitals, DRIVER_PATIENCE)?;
        xid::add_new(&mut vitals);
        Ok(vitals)
    }

    fn deadline(&self) -> Duration {
        let gpus = self.known.len() as u64;
        self.options.deadline.unwrap_or(Duration::from_secs(120 + 2 * gpus * gpus))
    }

    fn interruption(&self) -> Option<Fault> {
        let cancelled = |why: String| Some(Fault::new(FaultKind::Cancelled, None, why));
        if self.stop.is_requested() {
            cancelled("the probe was interrupted, so some figures are lacking".to_owned())
        } else if self.began.elapsed() > self.deadline() {
            let deadline = humantime::format_duration(self.deadline());
            cancelled(format!("the probe reached its deadline of {deadline}, so some figures are lacking"))
        } else {
            None
        }
    }

    fn take_lock(&mut self) -> Result<(), Fault> {
        let failed = |error: std::io::Error| Fault::new(FaultKind::Failed, None, error.to_string());
        let lock = crate::lock::open("probe").map_err(failed)?;
        loop {
            match (lock.try_lock(), self.interruption()) {
                (Ok(()), _) => break,
                (Err(TryLockError::Error(error)), _) => return Err(failed(error)),
                (_, Some(_)) => {
                    return Err(Fault::new(FaultKind::Busy, None, "another Lanemap is measuring this machine"));
                }
                _ => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        self.lock = Some(lock);
        Ok(())
    }

    /// One exchange, with a new worker if the last was lost.
    fn ask<T: DeserializeOwned>(&mut self, request: &Request, patience: Duration) -> Result<T, Fault> {
        if let Some(interruption) = self.interruption() {
            return Err(interruption);
        }
        if self.worker.is_none() {
            self.revive()?;
        }
        let mut worker = self.worker.take().ok_or_else(|| Fault::new(FaultKind::Failed, None, "no worker"))?;
        let fault = match worker.ask(request, patience, || self.interruption().is_some()) {
            Ok(Ok(answer)) => {
                self.worker = Some(worker);
                return Ok(answer);
            }
            Ok(Err(fault)) => fault,
            Err(Lost::Abandoned) => {
                self.interruption().unwrap_or_else(|| Fault::new(FaultKind::Cancelled, None, "stopped"))
            }
            Err(lost @ Lost::Silent(_)) => Fault::new(FaultKind::Hung, None, lost.to_string()),
            Err(lost @ Lost::Broken(_)) => Fault::new(FaultKind::Failed, None, lost.to_string()),
        };
        match (fault.kind, fault.gpu) {
            // Only the worker's end gives back the context and memory that the new job may need.
            (FaultKind::Busy, Some(gpu)) => {
                self.started.retain(|started| started.index != gpu);
                if self.options.unattended {
                    self.stop.request();
                }
            }
            // After any other error a context may be unusable for good.
            (FaultKind::OutOfMemory | FaultKind::Unsupported, _) => self.worker = Some(worker),
            _ => {}
        }
        Err(fault)
    }

    /// A hang fails a GPU, so it must happen twice: a stalled or suspended host looks the same once.
    fn insist<T: DeserializeOwned>(&mut self, request: &Request, patience: Duration) -> Result<T, Fault> {
        match self.ask(request, patience) {
            Err(fault) if fault.kind == FaultKind::Hung => self.ask(request, patience),
            result => result,
        }
    }

    fn revive(&mut self) -> Result<(), Fault> {
        let unstartable = |error| Fault::new(FaultKind::Unsupported, None, format!("cannot start the worker: {error}"));
        // Below the full level, no GPU drives more than two copies at once.
        let queues = if self.options.level == Level::Full { 16 } else { 4 };
        self.worker = Some(Child::spawn(queues).map_err(unstartable)?);
        if self.started.is_empty() {
            return Ok(());
        }
        let gpus = self.started.clone();
        self.ask::<()>(&Request::Begin { gpus: gpus.clone() }, DRIVER_PATIENCE)?;
        for gpu in gpus {
            if let Err(fault) =
                self.ask::<()>(&Request::Start { gpu: gpu.clone(), force: self.options.force }, DRIVER_PATIENCE)
            {
                if fault.kind == FaultKind::Cancelled {
                    return Err(fault);
                }
                // Its own trials will say that it is gone; the trial that happens to be next is not to blame.
                self.started.retain(|started| *started != gpu);
                if self.worker.is_none() {
                    return self.revive();
                }
            }
        }
        Ok(())
    }

    fn identities(&self, gpus: &[GpuIndex]) -> Vec<Identity> {
        self.known.iter().filter(|known| gpus.contains(&known.index)).cloned().collect()
    }
}

impl Hardware for Live {
    fn discover(&mut self) -> Result<Discovery, Fault> {
        if self.copies {
            self.take_lock()?;
        }
        let request = Request::Discover { copies: self.copies, driver_fault: None };
        let patience = DRIVER_PATIENCE.min(self.deadline() / 2);
        let discovery: Discovery = match self.ask(&request, patience) {
            Err(fault) if matches!(fault.kind, FaultKind::Hung | FaultKind::Failed) => {
                self.ask(&Request::Discover { copies: self.copies, driver_fault: Some(fault) }, patience)
            }
            result => result,
        }?;
        let identity = |gpu: &lanemap_model::Gpu| Some(Identity { index: gpu.index, pci: gpu.pci? });
        self.known = discovery.report.machine.gpus.iter().filter_map(identity).collect();
        Ok(discovery)
    }

    fn begin_start(&mut self, gpus: &[GpuIndex]) {
        // Whatever goes wrong here goes wrong again in `start`, which reports it.
        let _ = self.ask::<()>(&Request::Begin { gpus: self.identities(gpus) }, DRIVER_PATIENCE);
    }

    fn start(&mut self, gpus: &[GpuIndex]) -> Vec<Fault> {
        self.begin_start(gpus);
        let mut faults = Vec::new();
        for gpu in self.identities(gpus) {
            match self
                .insist::<()>(&Request::Start { gpu: gpu.clone(), force: self.options.force }, DRIVER_PATIENCE / 2)
            {
                Ok(()) => self.started.push(gpu),
                Err(fault) => faults.push(Fault { gpu: Some(gpu.index), ..fault }),
            }
        }
        faults
    }

    fn run(&mut self, trial: &Trial) -> Result<Sample, Fault> {
        let bytes: Bytes = trial.jobs().map(|job| job.bytes).sum();
        let patience = TRIAL_PATIENCE + Duration::from_secs_f64(bytes.at(SLOWEST_LINK).0 / 1e9);
        // The members of a larger trial are tried again singly anyway.
        let request = Request::Run(trial.clone());
        if trial.jobs().count() == 1 { self.insist(&request, patience) } else { self.ask(&request, patience) }
    }

    fn chase(&mut self, from: GpuIndex, to: Endpoint) -> Result<Nanos, Fault> {
        self.insist(&Request::Chase { from, to }, TRIAL_PATIENCE)
    }

    fn watch(&mut self, gpu: GpuIndex, numa: NumaId) -> Result<UnderLoad, Fault> {
        self.insist(&Request::Watch { gpu, numa }, TRIAL_PATIENCE + Duration::from_secs(1))
    }
}

impl Drop for Live {
    /// The GPUs are free again before the lock is, so whatever runs next does not find them busy.
    fn drop(&mut self) {
        if let Some(worker) = self.worker.take().filter(|_| self.copies) {
            worker.end();
        }
    }
}
