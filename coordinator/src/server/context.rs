//! What all the tasks of a running coordinator share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::Timing;
use crate::access::Access;
use crate::ledger::{Condition, Ledger};
use crate::limits;
use crate::metrics::Metrics;
use crate::schedulers::Policy;

pub(crate) struct Context {
    pub ledger: Ledger,
    pub access: Access,
    pub metrics: Arc<Metrics>,
    pub timing: Timing,
    pub allow_simulated: bool,
    pub drains: Policy,
    pub watchers: Arc<Semaphore>,
    pub stopping: CancellationToken,
    /// What a drain waits for.
    pub tasks: TaskTracker,
}

impl Context {
    pub fn new(
        ledger: Ledger,
        access: Access,
        metrics: Arc<Metrics>,
        timing: Timing,
        allow_simulated: bool,
        drains: Policy,
    ) -> Self {
        let (stopping, tasks) = (CancellationToken::new(), TaskTracker::new());
        let watchers = Arc::new(Semaphore::new(limits::WATCHERS));
        Self { ledger, access, metrics, timing, allow_simulated, drains, watchers, stopping, tasks }
    }

    /// Starts work that is simply dropped when the coordinator stops.
    pub fn background<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> F) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work(self.clone())));
    }

    pub async fn unless_stopping<T>(&self, work: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let result = self.stopping.run_until_cancelled(work).await;
        result.unwrap_or_else(|| Err(Status::unavailable("the coordinator is stopping")))
    }

    /// Ends once the store has refused writes for so long that agents should try another coordinator, before the
    /// others take them for silent.
    pub async fn store_lost(&self) {
        self.trouble_lasts(|condition| condition.unwritable_since, self.timing.heartbeat).await;
    }

    /// Whether the view may be too old to answer from. Short trouble with the store does not stop queries.
    pub fn is_out_of_touch(&self) -> bool {
        let since = self.ledger.condition().borrow().unreadable_since;
        since.is_some_and(|since| since.elapsed() >= self.timing.stale_after)
    }

    async fn trouble_lasts(&self, since: fn(&Condition) -> Option<Instant>, time: Duration) {
        let mut condition = self.ledger.condition();
        loop {
            let deadline = since(&condition.borrow_and_update()).map(|since| since + time);
            match deadline {
                Some(deadline) if tokio::time::timeout_at(deadline, condition.changed()).await.is_err() => return,
                Some(_) => {}
                None => drop(condition.changed().await),
            }
        }
    }
}
