//! A process that runs until it is stopped.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use super::eventually;

/// Dropping it kills the process and all that it started. A failing test prints its log.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
    is_reaped: bool,
}

impl Daemon {
    /// Such as `Daemon::start(&mut sandbox.command("agent ..."))`.
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("a temporary file");
        let output = || log.as_file().try_clone().expect("another handle on the log");
        let child = command.stdout(output()).stderr(output()).process_group(0).spawn();
        Self { child: child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")), log, is_reaped: false }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output and standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).expect("a readable log")).into_owned()
    }

    /// Waits for a line that holds `text`, and returns the rest of that line.
    #[track_caller]
    pub fn says(&mut self, text: &str) -> String {
        eventually(&format!("a process to say {text:?}"), || {
            let is_running = self.is_running();
            let rest = self.log().split_once(text).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(is_running || rest.is_some(), "it ended without saying {text:?}");
            rest
        })
    }

    pub fn is_running(&mut self) -> bool {
        self.is_reaped = self.child.try_wait().expect("a child's status").is_some();
        !self.is_reaped
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("a process to signal");
    }

    /// Its exit code, or `None` if a signal ended it.
    #[track_caller]
    pub fn wait(&mut self) -> Option<i32> {
        super::until("a process to end", || !self.is_running());
        self.child.wait().expect("a child's status").code()
    }

    #[track_caller]
    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.wait()
    }

    /// A line of `/proc/PID/status` that is in kB, such as `VmHWM`, in bytes.
    pub fn memory(&self, field: &str) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("a live process");
        let kib =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<u64>().ok());
        kib.expect("such a field") << 10
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Once it is reaped, its number may be another's.
        if !self.is_reaped {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- the log of process {} ---\n{}", self.pid(), self.log());
        }
    }
}
