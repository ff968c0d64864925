//! Coordinators, agents and databases as child processes on loopback.

mod coordinator;
mod daemon;
mod link;
mod postgres;
mod proxy;

use std::time::{Duration, Instant};

pub use coordinator::Coordinator;
pub use daemon::Daemon;
pub use link::{Link, probed, simulation, submission};
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use rustix::process::Signal;

/// Long enough for a debug build on a loaded machine. Only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks again and again until there is an answer.
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
