//! Threads for the arithmetic of ingest, which would otherwise hold up the ones that answer queries.

use std::sync::Arc;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

/// Added to the workers' niceness, so that a query comes first, yet a busy host does not starve them.
const DEFERENCE: i32 = 5;

#[derive(Debug, Clone)]
pub struct Workers(Arc<ThreadPool>);

impl Workers {
    pub fn start() -> std::io::Result<Self> {
        let pool = ThreadPoolBuilder::new()
            .thread_name(|_| "ingest".into())
            // On Linux, niceness belongs to the thread.
            .start_handler(|_| _ = rustix::process::nice(DEFERENCE))
            .panic_handler(|_| tracing::error!("a report could not be processed"));
        Ok(Self(Arc::new(pool.build().map_err(std::io::Error::other)?)))
    }

    pub fn run<T, F>(&self, job: F) -> impl Future<Output = Result<T, tonic::Status>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (done, result) = oneshot::channel();
        self.0.spawn_fifo(move || drop(done.send(job())));
        async { result.await.map_err(|_| tonic::Status::internal("the coordinator failed while processing this")) }
    }
}
