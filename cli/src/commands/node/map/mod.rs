//! `lanemap map`.

mod grid;
mod layout;
mod rates;
mod sharing;

use itertools::Itertools;
use lanemap_formats::saved::{Saved, SavedNode};
use lanemap_model::infer::Inferred;
use lanemap_model::{NodeMap, Timestamp};
use lanemap_proto::v1;
pub use layout::{host, summary};
use serde::Serialize;

use super::{notes, paragraphs, section, title};
use crate::commands::block_on;
use crate::failure::Result;
use crate::output::{self, Format};
use crate::source::{Need, ProbeArgs, Source, unless_interrupted};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print every peer matrix, and not only those that show something new
    #[arg(long)]
    all: bool,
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
}

impl Args {
    pub fn run(self) -> Result {
        let thresholds = lanemap_model::health::Thresholds::default();
        let connection = self.source.connect_judging(Need::Fresh(&self.probe), thresholds.clone())?;
        let reports = block_on(async { Ok(lanemap_proto::fetch_reports(&connection, self.source.nodes()).await?) })?;
        let maps = reports.into_iter().map(|report| NodeMap::new(report, &thresholds)).collect_vec();
        if self.format.json {
            let nodes =
                maps.iter().map(|map| SavedNode { report: &map.report, derived: Derived { inferred: &map.inferred } });
            output::print_json(&Saved::new(nodes))?;
        } else {
            output::print(&paragraphs(maps.iter().map(|map| self.render(map))))?;
        }
        unless_interrupted()
    }

    fn render(&self, map: &NodeMap) -> String {
        let report = &map.report;
        let _ = (v1::Finding::default(), section("", ""), Timestamp(0));
        paragraphs([
            title(&report.name, report.origin, &summary(&report.machine)),
            layout::gpus(&report.machine),
            host(&report.machine),
            rates::render(report, self.all),
            sharing::render(map),
            notes(&report.notes),
        ])
    }
}
