//! `lanemap export`.

mod pictures;
mod verdicts;

use pictures::Args;

use crate::failure::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Write the map as a picture, a table or a scheduler's file, on standard output
    #[command(subcommand, subcommand_value_name = "FORMAT", subcommand_help_heading = "Formats")]
    Export(Format),
}

#[derive(Debug, clap::Subcommand)]
pub enum Format {
    /// One node's drawing, with its findings
    Svg(Args),
    /// One page with the drawing, findings, heatmaps and sweep curves, to attach to a ticket
    Html(Args),
    /// A graph for Graphviz
    Dot(Args),
    /// Every figure, one a row
    Csv(Args),
    #[command(flatten)]
    Schedulers(super::schedulers::Export),
}

impl Command {
    pub fn run(self) -> Result {
        let Self::Export(format) = self;
        match format {
            Format::Svg(arguments) => arguments.svg(),
            Format::Html(arguments) => arguments.draw(lanemap_formats::draw::html::file),
            Format::Dot(arguments) => arguments.draw(lanemap_formats::draw::dot),
            Format::Csv(arguments) => arguments.csv(),
            Format::Schedulers(format) => format.run(),
        }
    }
}
