//! Affinity, placement, splits, predictions and launches.
#![allow(clippy::unwrap_used)]

mod affinity;
mod fleet;
mod machines;
mod maps;
mod optimal;
mod place;
mod run;
mod split;
