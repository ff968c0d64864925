//! `lanemap export`.

use super::schedulers;
use crate::failure::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Write the map as a picture, a table or a scheduler's file, on standard output
    #[command(subcommand, subcommand_value_name = "FORMAT", subcommand_help_heading = "Formats")]
    Export(schedulers::Export),
}

impl Command {
    pub fn run(self) -> Result {
        let Self::Export(format) = self;
        format.run()
    }
}
