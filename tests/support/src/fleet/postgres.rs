//! A PostgreSQL server of one test's own, from Debian's packages.

use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::{Daemon, eventually};
use crate::Run;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    process: Option<Daemon>,
    wrapper: Vec<String>,
    folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_in(&std::env::temp_dir(), &[])
    }

    /// With its data under `parent`. `wrapper` is a command to run it under, in [`Self::folder`].
    pub fn start_in(parent: &Path, wrapper: &[&str]) -> Self {
        let folder = TempDir::new_in(parent).expect("a temporary folder");
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).expect("a folder of our own");
        if geteuid().is_root() {
            chown(&folder, Some(NOBODY), Some(NOBODY)).expect("a folder of our own");
        }
        let wrapper = wrapper.iter().map(ToString::to_string).collect();
        let mut server = Self { port: 0, process: None, wrapper, folder };
        let arguments = "-D data -U lanemap -A trust --no-sync --no-locale -E UTF8 --wal-segsize=1";
        Run::of(server.command(program("initdb")).args(arguments.split(' '))).exits(0);
        eventually("a port for PostgreSQL", || {
            server.port = TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr()).ok()?.port();
            server.try_start().then_some(())
        });
        server
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    /// For reaching it through a [`super::Proxy`].
    pub fn url_at(port: u16) -> String {
        format!("postgres://lanemap@127.0.0.1:{port}/postgres")
    }

    /// Stops it with no checkpoint, so that it must recover from its log.
    pub fn crash(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        let pids = std::fs::read_to_string(self.folder().join("data/postmaster.pid")).unwrap_or_default();
        let postmaster = pids.lines().next().and_then(|pid| Pid::from_raw(pid.parse().ok()?));
        if let Some(postmaster) = postmaster.filter(|_| process.is_running()) {
            let _ = kill_process(postmaster, Signal::QUIT);
            process.wait();
        }
    }

    /// Starts it if it is not running, as a service manager would.
    pub fn revive(&mut self) {
        if !self.process.as_mut().is_some_and(Daemon::is_running) {
            super::until("PostgreSQL to start", || self.try_start());
        }
    }

    fn try_start(&mut self) -> bool {
        let words: Vec<PathBuf> = self.wrapper.iter().map(PathBuf::from).chain([program("postgres")]).collect();
        let mut command = self.command(&words[0]);
        command.args(&words[1..]).args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        // The coordinator must overrule the first of these for its own sessions.
        command.args(["--synchronous_commit=off", "--shared_buffers=16MB", "--min_wal_size=2", "--max_wal_size=16"]);
        let process = self.process.insert(Daemon::start(&mut command));
        eventually("PostgreSQL to be ready", || {
            let is_ready = process.log().contains("ready to accept connections");
            (is_ready || !process.is_running()).then_some(is_ready)
        })
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder()).env("LC_ALL", "C");
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Its children are in sessions of their own, so only it can end them all.
        self.crash();
    }
}

/// Debian keeps these off the path.
fn program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("postgres").exists()).max();
    found.unwrap_or_default().join(name)
}
