//! What a command that runs until it is stopped needs from its process.

use std::str::FromStr;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::failure::{Failure, Result};

const LOG_VARIABLE: &str = "LANEMAP_LOG";

/// Lanemap's own lines, from the level in `LANEMAP_LOG`. Libraries may only warn: their debug lines can hold secrets.
pub fn log_to_stderr() -> Result {
    let level = std::env::var(LOG_VARIABLE).map_or(Ok(tracing::Level::INFO), |level| tracing::Level::from_str(&level));
    let level = level.map_err(|error| Failure::usage(format!("{LOG_VARIABLE}: {error}")))?;
    let filter = Targets::new().with_target("lanemap", level).with_default(level.min(tracing::Level::WARN));
    // It warns with the values of parameters in the store's URL.
    let filter = filter.with_target("sqlx", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
    Ok(())
}

/// Cancelled by SIGTERM or Ctrl-C. Call it inside a runtime.
pub fn termination() -> Result<CancellationToken> {
    let token = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signal, token) = (signal(kind).map_err(Failure::unavailable)?, token.clone());
        tokio::spawn(async move {
            signal.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}
