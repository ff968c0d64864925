//! A coordinator as a service: a store, a port, and the tasks between them.

mod connections;
mod context;
mod options;
mod readiness;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;

pub use connections::raise_file_limit;
pub(crate) use context::Context;
use lanemap_proto::Connection;
pub use options::{Options, Retention, Timing};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tonic::service::Routes;

use crate::access::{Access, AccessError, Caller, Policy};
use crate::fleet::Fleet;
use crate::ledger::Ledger;
use crate::metrics::Metrics;
use crate::schedulers::alert;
use crate::store::{Location, Store, StoreError};
use crate::{limits, upkeep};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Access(#[from] AccessError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot open the store {0}: {1}")]
    Store(Location, StoreError),
    #[error("cannot describe the services for reflection: {0}")]
    Reflection(#[from] tonic_reflection::server::Error),
}

pub struct Server {
    context: Arc<Context>,
    listener: TcpListener,
    url: String,
    routes: axum::Router,
    writer: JoinHandle<()>,
}

impl Server {
    /// Returns with the fleet loaded and the port open.
    pub async fn start(options: Options) -> Result<Self, StartError> {
        let Options { listen, store: location, access, settings, timing, retention, allow_simulated, drains } = options;
        let policy = Policy::load(&access, listen)?;
        let scheme = policy.scheme();
        let unheard = |error| StartError::Listen(listen, error);
        // Bound at once, so that a port in use is told at once; but until the fleet is loaded, callers are refused
        // rather than queued, and so try another coordinator.
        let socket = connections::bind(listen).map_err(unheard)?;

        let (fleet, metrics) = (Fleet::new(settings), Arc::new(Metrics::new()));
        let opened = async { Ledger::open(fleet, Store::open(&location).await?, metrics.clone()).await }.await;
        let (ledger, writer) = opened.map_err(|error| StartError::Store(location, error))?;
        let access = Access::start(policy, ledger.store.clone()).await?;
        let context = Arc::new(Context::new(ledger, access, metrics, timing, allow_simulated, drains));
        let routes = routes::all(&context).await?;

        let listener = connections::listen(socket).map_err(unheard)?;
        let url = format!("{scheme}://{}", listener.local_addr().map_err(unheard)?);
        context.background(|context| async move { upkeep::mind_silence(&context).await });
        context.background(|context| async move { upkeep::trim_history(&context, retention).await });
        context.background(|context| async move { alert::log_overflow(&context.ledger.fleet, context.drains).await });
        Ok(Self { context, listener, url, routes, writer })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.context.ledger.fleet
    }

    /// A way in from this process, with an operator's rights and no socket.
    pub fn connection(&self) -> Connection {
        Connection::new(Routes::from(self.routes.clone().layer(axum::Extension(Caller::Local))))
    }

    /// Serves until `stop`, and then drains: takes no new work, finishes what it has, and closes the store.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { context, listener, routes, writer, .. } = self;
        tokio::select! {
            () = connections::accept(&context, listener, context.access.guard(routes)) => {}
            () = stop => {}
        }
        context.stopping.cancel();
        context.tasks.close();
        let pool = context.ledger.store.pool.clone();
        let drain = async move {
            context.tasks.wait().await;
            writer.abort();
            let _ = writer.await;
            pool.close().await;
        };
        if tokio::time::timeout(limits::DRAIN_TIME, drain).await.is_err() {
            tracing::warn!("stopping with work unfinished; agents will send again what was not acknowledged");
        }
    }
}
