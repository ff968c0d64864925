//! Affinity, prediction, placement and splits.
