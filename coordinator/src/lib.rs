//! Answers questions about a fleet from its reports.
#![forbid(unsafe_code)]

pub mod access;
pub mod comparison;
pub mod dashboard;
pub mod fleet;
pub mod hints;
pub mod schedulers;
mod service;

pub use fleet::Settings;
pub use service::embedded;
