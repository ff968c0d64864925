//! `map`, `devices` and `bench`, on this machine and on simulated ones.
#![allow(clippy::unwrap_used)]

mod bench;
mod live;
mod numa_guest;
mod probes;
mod saved;
