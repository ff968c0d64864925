//! Where the prober and the link meet.

use std::collections::BTreeMap;
use std::time::Duration;

use lanemap_model::Report;
use lanemap_proto::v1::{Ack, Heartbeat, Orders, Submission, Welcome};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tonic::Status;

use super::spool::Spool;

/// Until a coordinator says otherwise.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// While no coordinator can be told.
const MAX_XIDS: usize = 256;
/// Heartbeats are not acknowledged. One that was sent this shortly before its stream broke may not have arrived.
const IN_DOUBT: Duration = Duration::from_secs(60);
/// How long `--once` goes on trying after its probe.
const ONCE_PATIENCE: Duration = Duration::from_secs(5);

/// What the coordinators have said.
#[derive(Debug, Clone, Default)]
pub(super) struct Word {
    pub orders: Option<Orders>,
    /// None could be reached, so remembered orders stand.
    pub unanswered: bool,
    /// It has no report about this node.
    pub wants_report: bool,
    heartbeat: Option<Duration>,
    last_sequence: u64,
}

impl Word {
    pub fn heartbeat(&self) -> Duration {
        self.heartbeat.unwrap_or(HEARTBEAT)
    }
}

#[derive(Default)]
struct Pulse {
    latest: Heartbeat,
    is_unsent: bool,
    /// By PCI address and code, with when each was sent. No later look will show them again.
    xids: BTreeMap<(Option<String>, u32), Option<Instant>>,
}

pub(super) struct Outbox {
    pub word: watch::Sender<Word>,
    /// A report or a heartbeat is waiting.
    pub news: Notify,
    spool: Mutex<Spool>,
    pulse: Mutex<Pulse>,
    last_ack: watch::Sender<Ack>,
    /// Why the last round of attempts failed.
    trouble: watch::Sender<Option<Status>>,
}

impl Outbox {
    pub fn new(spool: Spool) -> Self {
        Self {
            word: watch::Sender::default(),
            news: Notify::new(),
            spool: Mutex::new(spool),
            pulse: Mutex::default(),
            last_ack: watch::Sender::default(),
            trouble: watch::Sender::default(),
        }
    }

    pub fn last_sequence(&self) -> u64 {
        self.spool.lock().last_sequence().max(self.word.borrow().last_sequence)
    }

    pub fn submit(&self, sequence: u64, report: &Report, age: Duration, probe_order: u64) {
        self.spool.lock().push(sequence, report, age, probe_order);
        self.word.send_if_modified(|word| {
            word.wants_report = false;
            false
        });
        self.news.notify_one();
    }

    pub fn latest(&self) -> Option<(Report, Duration)> {
        self.spool.lock().latest()
    }

    pub fn set_latest(&self, report: &Report) {
        self.spool.lock().set_latest(report);
    }

    /// Replaces the waiting heartbeat, but keeps its Xid errors.
    pub fn publish(&self, mut heartbeat: Heartbeat) {
        let mut pulse = self.pulse.lock();
        for gpu in heartbeat.vitals.iter_mut().flat_map(|vitals| &mut vitals.gpus) {
            let room = MAX_XIDS.saturating_sub(pulse.xids.len());
            pulse.xids.extend(gpu.xids.drain(..).take(room).map(|code| ((gpu.pci.clone(), code), None)));
        }
        (pulse.latest, pulse.is_unsent) = (heartbeat, true);
        self.news.notify_one();
    }

    /// The latest heartbeat, if it is unsent or `is_due`.
    pub fn take_heartbeat(&self, is_due: bool) -> Option<Heartbeat> {
        let Pulse { latest, is_unsent, xids } = &mut *self.pulse.lock();
        let mut heartbeat = (std::mem::take(is_unsent) || is_due).then(|| latest.clone())?;
        xids.retain(|_, sent| sent.is_none_or(|sent| sent.elapsed() < IN_DOUBT));
        for ((pci, code), sent) in xids.iter_mut().filter(|(_, sent)| sent.is_none()) {
            if let Some(gpu) = heartbeat.vitals.iter_mut().flat_map(|it| &mut it.gpus).find(|gpu| gpu.pci == *pci) {
                gpu.xids.push(*code);
                *sent = Some(Instant::now());
            }
        }
        // Whoever gave the order expects to find its report once it is done.
        if !self.spool.lock().is_empty() {
            heartbeat.probe_done = 0;
        }
        Some(heartbeat)
    }

    pub fn oldest(&self) -> Option<Submission> {
        self.spool.lock().oldest()
    }

    pub fn welcomed(&self, welcome: Welcome, orders: Orders) {
        self.trouble.send_replace(None);
        self.pulse.lock().xids.values_mut().for_each(|sent| *sent = None);
        let heartbeat = Duration::from_millis(welcome.heartbeat_ms.clamp(50, 3_600_000));
        self.word.send_replace(Word {
            orders: Some(orders),
            unanswered: false,
            wants_report: !welcome.has_report && self.spool.lock().is_empty(),
            heartbeat: (welcome.heartbeat_ms > 0).then_some(heartbeat),
            last_sequence: welcome.last_sequence,
        });
    }

    pub fn acknowledged(&self, ack: Ack) {
        self.spool.lock().remove(ack.sequence);
        self.last_ack.send_replace(ack);
    }

    pub fn unanswered(&self, trouble: Status) {
        self.trouble.send_replace(Some(trouble));
        self.word.send_if_modified(|word| !std::mem::replace(&mut word.unanswered, true));
    }

    /// Ends when the newest submission is acknowledged, with the reason if it was refused.
    pub async fn settled(&self, sequence: u64) -> Option<String> {
        let refusal = self.last_ack.subscribe().wait_for(|ack| ack.sequence == sequence).await.ok()?.refusal.clone();
        (!refusal.is_empty()).then_some(refusal)
    }

    pub async fn emptied(&self) {
        let _ = self.last_ack.subscribe().wait_for(|_| self.spool.lock().is_empty()).await;
    }

    /// Ends when, after a while, no coordinator is taking reports.
    pub async fn unreachable(&self) -> Status {
        tokio::time::sleep(ONCE_PATIENCE).await;
        let trouble = self.trouble.subscribe().wait_for(Option::is_some).await.ok().and_then(|last| last.clone());
        let reason = trouble.as_ref().map_or("", Status::message);
        Status::unavailable(format!("{reason}; the report is kept for the agent's next run"))
    }
}
