//! The `Agents` service: one stream for each node.

mod frames;
mod session;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use lanemap_proto::v1::{AgentMessage, CoordinatorMessage};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::codec::{BufferSettings, EncodeBody};
use tonic_prost::ProstCodec;

use self::frames::Frames;
use crate::access::Caller;
use crate::context::Context;
use crate::limits;

/// What is sent to an agent is a few dozen bytes at a time.
const BUFFER_BYTES: usize = 128;

pub fn routes(context: Arc<Context>) -> axum::Router {
    let room = Arc::new(Semaphore::new(limits::INGEST_BYTES));
    axum::Router::new().route("/lanemap.v1.Agents/Attach", axum::routing::post(attach)).with_state((context, room))
}

async fn attach(State((context, room)): State<(Arc<Context>, Arc<Semaphore>)>, request: Request) -> Response {
    let caller = Caller::of(request.extensions()).clone();
    let address = request.extensions().get::<SocketAddr>().map(SocketAddr::ip);
    let frames = Frames::new(request.into_body(), room);
    let (replies, outgoing) = mpsc::channel(16);
    context.tasks.spawn(session::serve(context.clone(), caller, address, frames, replies));

    let outgoing = ReceiverStream::new(outgoing).map(|message| *message);
    let buffers = BufferSettings::new(BUFFER_BYTES, BUFFER_BYTES);
    let encoder = ProstCodec::<CoordinatorMessage, AgentMessage>::raw_encoder(buffers);
    let body = EncodeBody::new_server(encoder, outgoing, None, Default::default(), None);
    ([(CONTENT_TYPE, "application/grpc")], Body::new(body)).into_response()
}
