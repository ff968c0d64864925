//! A node in one line.

use itertools::Itertools;
use lanemap_model::Timestamp;
use lanemap_model::health::Severity;
use lanemap_proto::v1::{ListNodesResponse, NodeHealth, NodeSummary};
use tonic::Status;

use crate::fleet::{Fleet, Node, View};

pub fn list(fleet: &Fleet, names: &[String]) -> Result<ListNodesResponse, Status> {
    let (view, now) = (fleet.view(), fleet.now());
    let members: Vec<_> = if names.is_empty() {
        view.nodes().iter().chain(view.pending().sorted_by_key(|node| &node.name)).collect()
    } else {
        let names = names.iter().sorted().dedup();
        names.map(|name| view.member(name).ok_or_else(|| view.not_found(name))).try_collect()?
    };
    let (nodes, pending) = members.iter().map(|node| summarise(&view, node, now)).partition(|node| node.reports > 0);
    Ok(ListNodesResponse { nodes, pending, paused: view.pause.reason.clone() })
}

pub fn summarise(view: &View, node: &Node, now: Timestamp) -> NodeSummary {
    let (report, state) = (&node.map.report, &node.state);
    let reported = state.reports > 0;
    let worst = node.verdict.findings.first().filter(|finding| finding.severity > Severity::Info);
    let health = match worst.map(|finding| finding.severity) {
        _ if !reported => NodeHealth::Unknown,
        Some(Severity::Fail) => NodeHealth::Fail,
        Some(_) => NodeHealth::Warn,
        None => NodeHealth::Ok,
    };
    let given = |text: &String| (!text.is_empty()).then(|| text.clone());
    let heard_at = node.presence.silence().map(|silence| now.0.saturating_sub(silence.as_secs()));
    NodeSummary {
        name: node.name.to_string(),
        health: health.into(),
        stale: node.stale,
        gpus: node.gpus.len() as u32,
        failed_gpus: node.gpus.iter().filter(|gpu| gpu.failure.is_some()).count() as u32,
        busy_gpus: node.gpus.iter().filter(|gpu| gpu.busy).count() as u32,
        models: report.machine.gpus.iter().flat_map(|gpu| &gpu.name).dedup().sorted().dedup().cloned().collect(),
        driver_version: report.machine.driver_version.clone(),
        origin: reported.then(|| report.origin.to_string()),
        labels: report.labels.clone(),
        worst_finding: worst.map(|finding| finding.message.clone()),
        reports: state.reports,
        reported_at: reported.then_some(state.reported_at),
        seen_at: heard_at.max(Some(state.seen_at)).filter(|at| *at > 0),
        agent_version: given(&state.agent_version),
        paused: state.pause.reason.clone().or_else(|| given(&state.self_paused)).or_else(|| view.pause.reason.clone()),
        probe_order: state.probe.map(|order| order.id),
        waiting: given(&state.waiting),
        conflict: state
            .conflict
            .as_ref()
            .map(|other| format!("a second agent, at {}, claims this name", other.address)),
    }
}
