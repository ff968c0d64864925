//! Files that describe the network between nodes.
