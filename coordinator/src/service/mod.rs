//! The gRPC services, the same whether they are served on a port or called within the process.

mod summary;

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use lanemap_model::Report;
use lanemap_proto::Connection;
use lanemap_proto::v1::{self, fleet_server::FleetServer};
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::fleet::{Fleet, Settings};

/// A coordinator within this process that knows only these reports. It has no store, socket or thread.
pub fn embedded(reports: Vec<Report>, settings: Settings) -> Connection {
    let fleet = Fleet::of(reports, settings);
    Connection::new(Routes::new(FleetServer::new(FleetService { fleet })))
}

struct FleetService {
    fleet: Arc<Fleet>,
}

type Answer<T> = Result<Response<T>, Status>;

fn needs_coordinator<T>() -> Answer<T> {
    Err(Status::invalid_argument("this needs a running coordinator: give --coordinator URL"))
}

#[tonic::async_trait]
impl v1::fleet_server::Fleet for FleetService {
    type GetReportsStream = BoxStream<'static, Result<v1::Report, Status>>;
    type WatchStream = BoxStream<'static, Result<v1::Change, Status>>;

    async fn list_nodes(&self, request: Request<v1::ListNodesRequest>) -> Answer<v1::ListNodesResponse> {
        summary::list(&self.fleet, &request.get_ref().nodes).map(Response::new)
    }

    async fn get_reports(&self, request: Request<v1::GetReportsRequest>) -> Answer<Self::GetReportsStream> {
        let view = self.fleet.view();
        let maps: Vec<_> = view.select(&request.get_ref().nodes)?.iter().map(|node| node.map.clone()).collect();
        Ok(Response::new(stream::iter(maps).map(|map| Ok((&map.report).into())).boxed()))
    }

    async fn watch(&self, _: Request<v1::WatchRequest>) -> Answer<Self::WatchStream> {
        needs_coordinator()
    }

    async fn probe(&self, _: Request<v1::ProbeRequest>) -> Answer<v1::OrderResponse> {
        needs_coordinator()
    }

    async fn pause(&self, _: Request<v1::PauseRequest>) -> Answer<v1::OrderResponse> {
        needs_coordinator()
    }

    async fn resume(&self, _: Request<v1::ResumeRequest>) -> Answer<v1::OrderResponse> {
        needs_coordinator()
    }

    async fn remove(&self, _: Request<v1::RemoveRequest>) -> Answer<v1::OrderResponse> {
        needs_coordinator()
    }
}
