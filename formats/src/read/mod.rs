//! Other tools' files, recognised by their content.

mod error;
pub mod hwloc;
mod pci;
mod xml;

pub use error::ReadError;

/// The most that a file may hold, beyond the limits on any report.
pub mod limits {
    pub const XML_NODES: u32 = 1_000_000;
    pub const XML_DEPTH: usize = 64;
    pub const CPUS: usize = 16_384;
}
