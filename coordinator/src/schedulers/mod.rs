//! What job schedulers are told: their files, which nodes to keep jobs from, and which to prefer.

pub(crate) mod alert;
mod drains;
mod export;
pub(crate) mod extender;
mod positions;

use std::sync::Arc;

pub use drains::{Cap, Policy};
pub use extender::is_gpu_resource;
use lanemap_proto::v1;
use tonic::{Request, Response, Status};

use crate::fleet::Fleet;
use crate::hints::HintService;

/// Clones share their caches.
#[derive(Clone)]
pub(crate) struct SchedulerService {
    fleet: Arc<Fleet>,
    policy: Policy,
    hints: HintService,
}

type Answer<T> = Result<Response<T>, Status>;

impl SchedulerService {
    pub fn new(fleet: Arc<Fleet>, hints: HintService, policy: Policy) -> Self {
        Self { fleet, policy, hints }
    }

    /// For an answer that reads every node's map, which would hold up the queries that share its thread.
    async fn aside<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        answer: fn(&Fleet, &Q) -> Result<A, Status>,
    ) -> Answer<A> {
        let (fleet, request) = (self.fleet.clone(), request.into_inner());
        let answered = tokio::task::spawn_blocking(move || answer(&fleet, &request)).await;
        answered.map_err(|error| Status::internal(error.to_string()))?.map(Response::new)
    }
}

#[tonic::async_trait]
impl v1::schedulers_server::Schedulers for SchedulerService {
    async fn export(&self, request: Request<v1::ExportRequest>) -> Answer<v1::ExportResponse> {
        self.aside(request, export::export).await
    }

    async fn drains(&self, request: Request<v1::DrainsRequest>) -> Answer<v1::DrainsResponse> {
        drains::answer(&self.fleet, &self.policy, request.get_ref()).map(Response::new)
    }

    async fn weights(&self, request: Request<v1::WeightsRequest>) -> Answer<v1::WeightsResponse> {
        self.aside(request, export::weights).await
    }
}
