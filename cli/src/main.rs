//! The `lanemap` command: arguments in, tables out.
#![forbid(unsafe_code)]

mod commands;
mod failure;
mod output;
mod source;

use std::process::ExitCode;

use clap::Parser;

/// A fleet's maps fragment glibc's heap until allocating is most of a large answer's time.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// Measures a GPU machine's links, finds the sick ones, and places jobs by what it measured.
#[derive(Debug, Parser)]
#[command(name = "lanemap", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
