//! The gRPC services, the same whether they are served on a port or called within the process.

mod fleet;
mod history;
mod orders;
mod summary;
mod watch;

use std::sync::Arc;

use lanemap_model::Report;
use lanemap_proto::Connection;
use lanemap_proto::v1::fleet_server::FleetServer;
use lanemap_proto::v1::hints_server::HintsServer;
use tonic::service::Routes;

use self::fleet::FleetService;
use crate::fleet::{Fleet, Settings};
use crate::hints::HintService;
use crate::limits::REQUEST_BYTES;
use crate::server::Context;

/// A coordinator within this process that knows only these reports. It has no store, socket or thread.
pub fn embedded(reports: Vec<Report>, settings: Settings) -> Connection {
    Connection::new(Services::new(Fleet::of(reports, settings), None).grpc())
}

/// Clones share their caches.
#[derive(Clone)]
pub(crate) struct Services {
    pub fleet: FleetService,
    pub hints: HintService,
}

impl Services {
    pub fn new(fleet: Arc<Fleet>, server: Option<Arc<Context>>) -> Self {
        Self { hints: HintService::new(fleet.clone()), fleet: FleetService { fleet, server } }
    }

    pub fn grpc(&self) -> Routes {
        Routes::new(FleetServer::new(self.fleet.clone()).max_decoding_message_size(REQUEST_BYTES))
            .add_service(HintsServer::new(self.hints.clone()).max_decoding_message_size(REQUEST_BYTES))
    }
}
