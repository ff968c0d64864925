//! `map`, `devices` and `bench`, on this machine and on simulated ones.

mod bench;
mod live;
mod numa_guest;
mod probes;
mod saved;
