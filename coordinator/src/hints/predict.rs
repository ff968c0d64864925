//! The rates of concurrent flows on one node.

use itertools::Itertools;
use lanemap_model::graph::NoRoute;
use lanemap_model::{Route, Timestamp};
use lanemap_proto::v1;
use tonic::Status;

use super::affinity::{failure, printable};
use super::evidence::Grounds;
use super::selection::select;
use super::{invalid, unmet};
use crate::fleet::View;

/// Enough for every ordered pair of 32 GPUs.
const MOST_FLOWS: usize = 1024;

pub fn refusal(error: NoRoute) -> Status {
    if matches!(error, NoRoute::Unknown(_)) { Status::not_found(error.to_string()) } else { unmet(error) }
}

pub fn answer(view: &View, request: &v1::PredictRequest, now: Timestamp) -> Result<v1::PredictResponse, Status> {
    if !(1..=MOST_FLOWS).contains(&request.routes.len()) {
        return Err(invalid(format!("give 1 to {MOST_FLOWS} routes, such as numa0-gpu1")));
    }
    let parts = request.routes.iter().map(|text| text.trim().split_once('/').unwrap_or(("", text.trim())));
    let names = parts.clone().map(|(name, _)| name).chain([request.node.as_str()]).filter(|name| !name.is_empty());
    let [selected] = select(view, &names.unique().map(str::to_owned).collect_vec(), &[])?[..] else {
        return Err(invalid("flows are predicted on one node at a time: name one with --node, or write NODE/ROUTE"));
    };
    let routes: Vec<Route> = parts.map(|(_, route)| route.parse().map_err(invalid)).try_collect()?;
    let (node, graph) = (selected.node, &selected.node.map.graph);
    let unusable = |gpu| {
        Some((gpu, node.map.report.machine.gpu(gpu).filter(|gpu| gpu.state.is_failed()).and(failure(node, gpu))?))
    };
    if let Some((gpu, reason)) = routes.iter().flat_map(|route| route.gpus()).find_map(unusable) {
        return Err(unmet(format!("{gpu} has failed: {reason}")));
    }
    let predictions = graph.predict(&routes).map_err(refusal)?;
    let mut grounds = Grounds::default();
    for (route, prediction) in routes.iter().zip(&predictions) {
        grounds.add(&node.map.report, prediction.basis, [*route]);
    }
    let mut flows = Vec::new();
    for (route, prediction) in routes.iter().zip(&predictions) {
        let path = graph.path(*route).map_err(refusal)?;
        flows.push(v1::PredictedFlow {
            from: route.from.to_string(),
            to: route.to.to_string(),
            gbps: printable(prediction.gbps),
            alone_gbps: printable(prediction.alone),
            path: path.class.to_string(),
            through_host: path.through_host,
            limited_by: graph.describe(prediction.limit),
            basis: grounds.word(prediction.basis),
        });
    }
    let total_gbps = printable(predictions.iter().map(|prediction| prediction.gbps).sum());
    Ok(v1::PredictResponse { node: node.name.to_string(), flows, total_gbps, evidence: grounds.evidence(now) })
}
