//! Answers questions about a fleet from its reports.
#![forbid(unsafe_code)]

pub mod access;
pub mod comparison;
pub mod dashboard;
pub mod hints;
pub mod schedulers;
