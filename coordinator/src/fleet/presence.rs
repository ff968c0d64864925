//! When a node's agent was last heard. This changes with every heartbeat, so it stays out of the store's log.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

/// Shared by every version of one node.
#[derive(Debug, Default)]
pub(crate) struct Presence {
    heard: Mutex<Option<Instant>>,
    /// Heard by this coordinator since it last told the others.
    news: AtomicBool,
    changes: watch::Sender<()>,
}

impl Presence {
    pub fn hear(&self) {
        *self.heard.lock() = Some(Instant::now());
        self.news.store(true, Relaxed);
    }

    /// Another coordinator heard it this long ago.
    pub fn hear_of(&self, ago: Duration) {
        let mut heard = self.heard.lock();
        *heard = Instant::now().checked_sub(ago).max(*heard);
    }

    /// `None` if it has not been heard since this coordinator started.
    pub fn silence(&self) -> Option<Duration> {
        self.heard.lock().map(|heard| heard.elapsed())
    }

    pub fn take_news(&self) -> Option<Duration> {
        self.news.swap(false, Relaxed).then(|| self.silence()).flatten()
    }

    /// Wakes when the node has been replaced in the view, or the fleet's orders have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn wake(&self) {
        self.changes.send_replace(());
    }
}
