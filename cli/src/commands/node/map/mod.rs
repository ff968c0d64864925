//! `lanemap map`.

mod collectives;
mod grid;
mod hints;
mod layout;
mod rates;
mod sharing;
mod summary;

use itertools::Itertools;
use lanemap_agent::probe::Level;
use lanemap_formats::draw::{self, Scene};
use lanemap_formats::saved::{Saved, SavedNode};
use lanemap_health::Verdict;
use lanemap_model::NodeMap;
use lanemap_model::infer::Inferred;
use lanemap_proto::{Connection, v1};
pub use layout::host;
use serde::Serialize;
pub use summary::kinds;

use super::{notes, title};
use crate::commands::check;
use crate::commands::export::verdicts::verdict_of;
use crate::failure::{Failure, Result};
use crate::output::{self, Format, QUIET, paint, paragraphs, status};
use crate::runtime::{block_on, call};
use crate::source::{Need, ProbeArgs, Source, ThresholdArgs, unless_interrupted};

const TRY_SIMULATION: &str = "To see a map with GPUs, try `lanemap map --simulate pcie-8`.\n";

/// A larger tree would not fit a screen, and the hints name each GPU's NIC.
const MOST_GPUS_WITH_NICS: usize = 4;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print every table, and of many nodes each one's map
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    thresholds: ThresholdArgs,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    probe: ProbeArgs,
    #[command(flatten)]
    source: Source,
}

/// What follows from a report, written beside it.
#[derive(Serialize)]
struct Derived<'a> {
    #[serde(flatten)]
    inferred: &'a Inferred,
    findings: &'a [v1::Finding],
}

impl Args {
    pub fn run(self) -> Result {
        if !self.source.measures() && (!self.probe.scope.gpus.is_empty() || self.probe.level != Level::default()) {
            return Err(Failure::usage("--gpus and --level choose what to measure, and this map is already made"));
        }
        let connection = self.source.connect_judging(Need::Fresh(&self.probe), &self.thresholds)?;
        // A coordinator adds what only it knows: the fleet, the past and heartbeats.
        let checked =
            call(connection.fleet().check(v1::CheckRequest { nodes: self.source.nodes(), ..Default::default() }))?;
        if checked.nodes.len() > 1 && !self.all && !self.format.json {
            let listed = call(connection.fleet().list_nodes(v1::ListNodesRequest { nodes: self.source.nodes() }))?;
            return output::print(&summary::render(&checked, &listed));
        }
        let reports = block_on(lanemap_proto::fetch_reports(&connection, self.source.nodes()))?;
        let maps = reports.into_iter().map(NodeMap::new);
        let by_node = checked.findings.iter().cloned().into_group_map_by(|finding| finding.node.clone());
        let findings = |map: &NodeMap| by_node.get(map.report.name.as_str()).map_or(&[][..], Vec::as_slice);

        if self.format.json {
            let maps = maps.collect_vec();
            let nodes = maps.iter().map(|map| SavedNode {
                report: &map.report,
                derived: Derived { inferred: &map.inferred, findings: findings(map) },
            });
            let network = block_on(lanemap_proto::fetch_network(&connection, self.source.nodes()))?;
            output::print_json(&Saved::new(nodes).with_network(network))?;
        } else {
            for (place, map) in maps.enumerate() {
                let text = self.render(&map, &verdict_of(&map.report, &checked)?, findings(&map), &connection)?;
                output::print(&format!("{}{text}", if place > 0 { "\n" } else { "" }))?;
            }
        }
        unless_interrupted()
    }

    fn render(
        &self,
        map: &NodeMap,
        verdict: &Verdict,
        findings: &[v1::Finding],
        connection: &Connection,
    ) -> Result<String> {
        let (report, machine) = (&map.report, &map.report.machine);
        let figures = if self.all {
            vec![layout::gpus(machine), host(machine), rates::every_table(report), sharing::render(map)]
        } else if machine.gpus.len() <= 1 {
            // Its tables are short, and it has no matrix.
            vec![rates::every_table(report)]
        } else {
            vec![rates::main_matrices(report, verdict)]
        };
        let last_line = if machine.gpus.is_empty() && self.source.is_this_machine() {
            TRY_SIMULATION.to_owned()
        } else if self.all {
            String::new()
        } else {
            paint(QUIET, "--all prints every table.") + "\n"
        };
        let mut scene = Scene::new(map, verdict);
        if !self.all && machine.gpus.len() > MOST_GPUS_WITH_NICS {
            scene.hide_sound_nics();
        }
        Ok(paragraphs([
            title(&report.name, report.origin, &format!(": {}", draw::summary(machine)))
                + &format!("Verdict: {}\n", status(&verdict.status.to_string()))
                + &check::findings(findings),
            draw::tree(&scene) + &layout::remarks(machine),
            sharing::disagreements(map),
            paragraphs(figures),
            collectives::render(report),
            hints::render(report.name.as_str(), machine, connection)? + &notes(&report.notes) + &last_line,
        ]))
    }
}
