//! Coordinators and agents as child processes.
