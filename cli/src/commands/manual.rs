//! Shell completions and man pages, made from the commands' own definitions.

use std::path::PathBuf;

use clap::CommandFactory;

use crate::failure::{Failure, Result};
use crate::{Cli, output};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

impl Command {
    pub fn run(self) -> Result {
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "lanemap", &mut script);
                output::print(&String::from_utf8_lossy(&script))
            }
            Self::ManPages { folder } => clap_mangen::generate_to(Cli::command(), &folder)
                .map_err(|error| Failure::usage(format!("cannot write to {}: {error}", folder.display()))),
        }
    }
}
