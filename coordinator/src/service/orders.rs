//! An operator's orders. Each is stored as what is wanted of a node, so it reaches an agent that is away, or attached
//! to another coordinator, too.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use lanemap_model::NodeName;
use lanemap_proto::WireError;
use lanemap_proto::v1::{
    ClearRequest, Level, OrderResponse, PauseRequest, ProbeOrder, ProbeRequest, RemoveRequest, ResumeRequest,
};
use tonic::Status;

use crate::fleet::Node;
use crate::fleet::state::Pause;
use crate::ledger::Edit;
use crate::server::Context;
use crate::text::printable;

type Done = Result<OrderResponse, Status>;

pub async fn probe(context: &Context, request: ProbeRequest) -> Done {
    let level = match Level::try_from(request.level) {
        Ok(Level::Unspecified) => Level::Standard,
        known => known.map_err(|_| Status::invalid_argument("this coordinator does not know that level"))?,
    };
    let names = targets(context, &request.nodes, request.all)?;
    let view = context.ledger.fleet.view();
    if let Some(reason) = &view.pause.reason {
        return Err(Status::failed_precondition(format!("the fleet is paused ({reason}); resume it first")));
    }
    for node in request.nodes.iter().filter_map(|name| view.member(name)) {
        if let Some(reason) = node.pause_reason() {
            return Err(Status::failed_precondition(format!("{} is paused ({reason}); resume it first", node.name)));
        }
    }
    drop(view);
    update(context, names, |node| {
        // An order that is still open is not made any shallower by a later one.
        let open = node.state.probe.unwrap_or_default();
        let level = open.level().max(level).into();
        node.state.probe = Some(ProbeOrder { id: next_id(open.id), level, force: request.force });
        node.pause_reason().is_none() && !(request.force && node.stale)
    })
    .await
}

pub async fn pause(context: &Context, request: PauseRequest) -> Done {
    let names = targets(context, &request.nodes, request.all)?;
    let reason = Some(if request.reason.is_empty() { "no reason given".into() } else { printable(&request.reason) });
    if request.all {
        let resume_id = context.ledger.fleet.view().pause.resume_id;
        set_fleet_pause(context, Pause { reason: reason.clone(), resume_id }).await?;
        update(context, names.clone(), |node| node.state.probe.take().is_some()).await?;
        return Ok(listing(names));
    }
    update(context, names, |node| {
        (node.state.pause.reason, node.state.probe) = (reason.clone(), None);
        true
    })
    .await
}

pub async fn resume(context: &Context, request: ResumeRequest) -> Done {
    let names = targets(context, &request.nodes, request.all)?;
    let fleet_pause = context.ledger.fleet.view().pause.clone();
    let resumed =
        |pause: &Pause| Pause { reason: None, resume_id: next_id(pause.resume_id.max(fleet_pause.resume_id)) };
    if request.all {
        update(context, names.clone(), |node| node.state.pause.reason.take().is_some() | end_own_pause(node)).await?;
        set_fleet_pause(context, resumed(&fleet_pause)).await?;
        return Ok(listing(names));
    }
    if let Some(reason) = &fleet_pause.reason {
        return Err(Status::failed_precondition(format!("the whole fleet is paused ({reason}); resume it with --all")));
    }
    update(context, names, |node| {
        node.state.pause = resumed(&node.state.pause);
        end_own_pause(node);
        true
    })
    .await
}

/// At once, so that a probe can be ordered before the agent has answered. Says whether there was such a pause.
fn end_own_pause(node: &mut Node) -> bool {
    let was_paused = !std::mem::take(&mut node.state.self_paused).is_empty();
    // A forced probe that waited out the pause would strike at a time that nobody chose.
    node.state.probe.take_if(|order| was_paused && order.force);
    was_paused
}

pub async fn clear(context: &Context, request: ClearRequest) -> Done {
    let thresholds = &context.ledger.fleet.settings.thresholds;
    update(context, targets(context, &request.nodes, request.all)?, |node| {
        Arc::make_mut(&mut node.record).clear();
        node.judge(thresholds);
        true
    })
    .await
}

pub async fn remove(context: &Context, request: RemoveRequest) -> Done {
    let names = request.nodes.iter().unique().map(|name| name.parse().map_err(WireError::from));
    let names: Vec<NodeName> = names.try_collect()?;
    if names.is_empty() {
        return Err(Status::invalid_argument("name the nodes to remove"));
    }
    // A node can be enrolled without ever having attached. Those go first, so that a mistyped name spares the rest.
    let (known, unknown): (Vec<_>, Vec<_>) = names.iter().cloned().partition(|it| context.ledger.member(it).is_some());
    for name in &unknown {
        if !context.access.forget(name).await? {
            return Err(context.ledger.fleet.view().not_found(name.as_str()));
        }
    }
    for name in &known {
        context.access.forget(name).await?;
    }
    context.ledger.edit_each(known, &|node| Some(Edit::removal(&node.name))).await?;
    Ok(listing(names))
}

/// Refuses the whole order if any name is unknown.
fn targets(context: &Context, names: &[String], all: bool) -> Result<Vec<NodeName>, Status> {
    if all != names.is_empty() {
        return Err(Status::invalid_argument("give either the names of nodes or `all`"));
    }
    Ok(context.ledger.fleet.view().select_members(names)?.iter().map(|node| node.name.clone()).collect())
}

async fn update(context: &Context, names: Vec<NodeName>, change: impl Fn(&mut Node) -> bool + Sync) -> Done {
    context.ledger.edit_each(names, &|node| context.ledger.changed(node, &change)).await.map(listing)
}

async fn set_fleet_pause(context: &Context, pause: Pause) -> Result<(), Status> {
    while !context.ledger.propose(None, Edit::fleet_pause(pause.clone())).await? {}
    Ok(())
}

fn listing(names: Vec<NodeName>) -> OrderResponse {
    OrderResponse { nodes: names.iter().map(NodeName::to_string).collect() }
}

/// From the clock, so that it is also above any that an agent remembers from before its node was removed.
fn next_id(last: u64) -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    (now.as_micros() as u64).max(last + 1)
}
