//! What schedulers ask of the coordinator.
