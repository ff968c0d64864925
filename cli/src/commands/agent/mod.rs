mod remote;

pub use remote::RemoteArgs;

use crate::failure::Result;

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> Result {
        match self {}
    }
}
