//! Yields reports about one node: discovery, probes, real and simulated hardware, and the daemon.

pub mod bind;
pub mod daemon;
pub mod live;
pub mod lock;
pub mod probe;
pub mod sim;
mod target;
pub mod trial;

pub use target::Target;
