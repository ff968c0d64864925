//! Pictures of a node. Each is drawn from one [`Scene`], so that they never disagree.

mod scene;
mod tree;

pub use scene::Scene;
pub use tree::tree;
