//! Everything that the port serves.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use tokio::time::Instant;
use tonic::{Code, Status};
use tonic_reflection::server::{Builder, Error};

use super::{Context, readiness};
use crate::json::{is_grpc, refuse};
use crate::service::Services;
use crate::{agents, json, limits, metrics, schedulers};

pub async fn all(context: &Arc<Context>) -> Result<axum::Router, Error> {
    let services = Services::new(context.ledger.fleet.clone(), Some(context.clone()));
    let reflection = || {
        let files = [lanemap_proto::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
        files.into_iter().fold(Builder::configure(), Builder::register_encoded_file_descriptor_set)
    };
    let queries = (services.grpc().into_axum_router())
        .merge(json::routes(&services))
        .merge(crate::dashboard::routes(&context.ledger.fleet, &services))
        .merge(schedulers::extender::routes(&services.schedulers))
        .route_layer(from_fn_with_state(context.clone(), attend));
    let routes = tonic::service::Routes::from(queries)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok((readiness::add(routes, context).await.into_axum_router())
        .merge(agents::routes(context.clone()))
        .merge(metrics::routes(context.clone()))
        .fallback(not_found))
}

/// Times a query, bounds it, and turns it away if the answer could be long out of date.
async fn attend(State(context): State<Arc<Context>>, route: MatchedPath, request: Request, next: Next) -> Response {
    let (started, uri, is_grpc) = (Instant::now(), request.uri().clone(), is_grpc(&request));
    let response = if context.is_out_of_touch() {
        refuse(is_grpc, Status::unavailable("the coordinator has lost its store, so what it knows is out of date"))
    } else {
        let answered = tokio::time::timeout(limits::REQUEST_TIME, next.run(request)).await;
        answered.unwrap_or_else(|_| refuse(is_grpc, Status::deadline_exceeded("the request took too long")))
    };
    let code = match response.headers().get(Status::GRPC_STATUS) {
        Some(code) => Code::from_bytes(code.as_bytes()),
        None => response.extensions().get().copied().unwrap_or(Code::Ok),
    };
    // A gRPC service is one route, so its methods are told by the path; but a caller can make up any number of those.
    let is_method =
        route.as_str().starts_with("/lanemap.v1.") && code != Code::Unimplemented && !context.is_out_of_touch();
    context.metrics.time_request(if is_method { uri.path() } else { route.as_str() }, code, started.elapsed());
    response
}

async fn not_found(request: Request) -> Response {
    if is_grpc(&request) {
        return refuse(true, Status::unimplemented("this coordinator has no such service"));
    }
    refuse(
        false,
        Status::not_found("there is no such page; the dashboard is at / and queries are under /v1, such as /v1/nodes"),
    )
}
