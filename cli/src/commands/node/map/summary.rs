//! Many nodes in a few lines: the verdicts, the findings and the kinds of machine.

use itertools::Itertools;
use lanemap_model::hostlist::hostlist;
use lanemap_proto::v1::{CheckResponse, Finding, ListNodesResponse};

use crate::commands::check;
use crate::output::{QUIET, Table, or_dash, paint, paragraphs, wrap};

/// About a screenful.
const MOST_FINDINGS: usize = 10;
const MOST_KINDS: usize = 20;
const NAMES_COLUMNS: usize = 36;

pub fn render(checked: &CheckResponse, listed: &ListNodesResponse) -> String {
    paragraphs([
        check::tally(&checked.nodes),
        findings(&checked.findings),
        kinds(listed),
        paint(QUIET, "Name one node for its map. --all prints every node's.") + "\n",
    ])
}

/// Failures first. A fault that many nodes share is told once, so that it hides no other.
fn findings(findings: &[Finding]) -> String {
    let worst_first = findings.iter().filter(|it| it.severity != "info").sorted_by_key(|it| it.severity != "fail");
    let kind = |it: &Finding| (it.severity.clone(), it.rule.clone(), it.part.clone());
    let alike = worst_first.clone().into_group_map_by(|it| kind(it));
    let told = worst_first.unique_by(|it| kind(it)).take(MOST_FINDINGS).map(|first| {
        let others = alike[&kind(first)].iter().map(|it| it.node.as_str()).filter(|node| *node != first.node);
        let others = hostlist(others.unique());
        let also =
            if others.is_empty() { others } else { wrap(&format!("      {} ", paint(QUIET, "Also: ")), &others) };
        check::findings_of_nodes([first].into_iter()) + &also
    });
    told.collect_vec().join("\n") + &more(alike.len(), MOST_FINDINGS, "findings, which `lanemap check` lists")
}

pub fn kinds(listed: &ListNodesResponse) -> String {
    let kinds =
        listed.nodes.iter().into_group_map_by(|node| (node.gpus, &node.models, &node.driver_version, &node.origin));
    let most_common = kinds.iter().sorted_by_key(|(kind, nodes)| (std::cmp::Reverse(nodes.len()), **kind));
    let mut table = Table::new([">Nodes", ">GPUs", "Model", "Driver", "Origin", "Names"]);
    for ((gpus, models, driver, origin), nodes) in most_common.take(MOST_KINDS) {
        table.row([
            nodes.len().to_string(),
            gpus.to_string(),
            or_dash(Some(models.join(", "))),
            or_dash(driver.as_ref()),
            or_dash(origin.as_ref()),
            lanemap_formats::draw::clip(&hostlist(nodes.iter().map(|node| node.name.as_str())), NAMES_COLUMNS),
        ]);
    }
    table.to_string() + &more(kinds.len(), MOST_KINDS, "kinds, which `lanemap nodes` lists")
}

fn more(count: usize, shown: usize, what: &str) -> String {
    if count > shown { format!("And {} more {what}.\n", count - shown) } else { String::new() }
}
