//! Commands that look at machines and measure them.

mod bench;
mod devices;
mod map;
mod sweep;

use anstyle::Style;
use lanemap_agent::live::worker;
use lanemap_model::{NodeName, Origin};

use crate::failure::{Failure, Result};
use crate::output::{HEADING, WARN, paint, wrap};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Measure this machine's links, and print the map with findings and hints
    Map(Box<map::Args>),
    /// List the GPUs and their properties, copying nothing
    Devices(Box<devices::Args>),
    /// Time transfers of your choice, together or at rising sizes
    Bench(Box<bench::Args>),
    #[command(name = worker::SUBCOMMAND, hide = true)]
    Worker,
}

impl Command {
    pub fn run(self) -> Result {
        match self {
            Self::Map(args) => args.run(),
            Self::Devices(args) => args.run(),
            Self::Bench(args) => args.run(),
            Self::Worker => {
                worker::serve().map_err(|error| Failure::usage(format!("only Lanemap starts a worker: {error}")))
            }
        }
    }
}

/// A machine's first line, which says where its figures come from.
fn title(name: &NodeName, origin: Origin, summary: &str) -> String {
    let (style, origin) = match origin {
        Origin::Measured => (Style::new(), "measured"),
        Origin::Imported => (Style::new(), "imported, not measured by Lanemap"),
        Origin::Mixed => (Style::new(), "mixed: some figures are imported"),
        Origin::Simulated => (WARN.bold(), "SIMULATED: not real hardware"),
    };
    wrap("", &format!("{} ({}){summary}", paint(HEADING, name), paint(style, origin)))
}

fn notes(notes: &[String]) -> String {
    notes.iter().map(|note| wrap("Note: ", note)).collect()
}

/// A blank line between the blocks that are not empty.
fn paragraphs(blocks: impl IntoIterator<Item = String>) -> String {
    itertools::Itertools::join(&mut blocks.into_iter().filter(|block| !block.is_empty()), "\n")
}

fn section(heading: &str, body: impl std::fmt::Display) -> String {
    let body = body.to_string();
    if body.is_empty() { body } else { format!("{}\n{body}", paint(HEADING, heading)) }
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}
