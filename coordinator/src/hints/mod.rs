//! Which GPUs, which CPUs and NUMA node, how to split work, and what flows would get.

mod affinity;
mod cores;
mod evidence;
mod predict;
mod selection;
mod split;

use std::sync::Arc;

use lanemap_proto::v1;
use tonic::{Request, Response, Status};

use crate::fleet::Fleet;

/// Clones share their caches, so make one for each fleet.
#[derive(Debug, Clone)]
pub struct HintService {
    fleet: Arc<Fleet>,
}

impl HintService {
    pub fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet }
    }
}

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl v1::hints_server::Hints for HintService {
    async fn affinity(&self, request: Request<v1::AffinityRequest>) -> Answer<v1::AffinityResponse> {
        affinity::answer(&self.fleet.view(), request.get_ref(), self.fleet.now()).map(Response::new)
    }

    async fn place(&self, _: Request<v1::PlaceRequest>) -> Answer<v1::PlaceResponse> {
        Err(Status::unimplemented("this release does not place jobs"))
    }

    async fn split(&self, request: Request<v1::SplitRequest>) -> Answer<v1::SplitResponse> {
        split::answer(&self.fleet.view(), request.get_ref(), self.fleet.now()).map(Response::new)
    }

    async fn predict(&self, request: Request<v1::PredictRequest>) -> Answer<v1::PredictResponse> {
        predict::answer(&self.fleet.view(), request.get_ref(), self.fleet.now()).map(Response::new)
    }
}

fn invalid(message: impl ToString) -> Status {
    Status::invalid_argument(message.to_string())
}

fn unmet(message: impl ToString) -> Status {
    Status::failed_precondition(message.to_string())
}
