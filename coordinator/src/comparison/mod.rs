//! Compares a node with like nodes and with its own past.
