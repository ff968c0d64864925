//! When a probe that nobody ordered is due.

use std::time::Duration;

use lanemap_model::{PciAddress, Vitals};
use tokio::time::Instant;

/// The least time between two attempts, so that a flapping link or a stream of short jobs cannot keep a node probing,
/// nor a fleet of busy nodes keep asking their scheduler.
const REST: Duration = Duration::from_secs(60);

pub(super) struct Schedule {
    interval: Duration,
    /// Why a probe is owed, besides the passing of time.
    owed: Option<&'static str>,
    next: Instant,
    rested: Instant,
    hardware: Option<Hardware>,
}

/// What does not change with load. A PCIe link's speed and width do.
#[derive(PartialEq)]
struct Hardware {
    driver: Option<String>,
    gpus: Vec<GpuHardware>,
    nics: Vec<String>,
}

#[derive(PartialEq)]
struct GpuHardware {
    uuid: Option<String>,
    pci: Option<PciAddress>,
    lost: bool,
    nvlinks_up: Option<u16>,
}

impl Schedule {
    pub fn new(interval: Duration) -> Self {
        let now = Instant::now();
        Self { interval, owed: Some("the agent has started"), next: now, rested: now, hardware: None }
    }

    pub fn owe(&mut self, reason: &'static str) {
        self.owed.get_or_insert(reason);
    }

    pub fn see(&mut self, vitals: &Vitals) {
        let gpus = vitals.gpus.iter().map(|gpu| GpuHardware {
            uuid: gpu.uuid.clone(),
            pci: gpu.pci,
            lost: gpu.lost,
            nvlinks_up: gpu.nvlinks_up,
        });
        let nics = vitals.nics.iter().map(|nic| nic.name.clone()).collect();
        let now = Hardware { driver: vitals.driver_version.clone(), gpus: gpus.collect(), nics };
        if self.hardware.as_ref().is_some_and(|before| *before != now) {
            self.owe("the hardware or driver has changed");
        }
        self.hardware = Some(now);
    }

    pub fn due(&self) -> Option<&'static str> {
        self.owed.or((Instant::now() >= self.next).then_some("it is time"))
    }

    pub fn is_resting(&self) -> bool {
        Instant::now() < self.rested
    }

    pub fn rest(&mut self) {
        self.rested = Instant::now() + jittered(REST.min(self.interval / 2));
    }

    pub fn wake(&mut self) {
        self.rested = Instant::now();
    }

    pub fn done(&mut self) {
        (self.owed, self.next) = (None, Instant::now() + jittered(self.interval));
    }
}

fn jittered(time: Duration) -> Duration {
    time.mul_f64(rand::random_range(0.75..1.25))
}
