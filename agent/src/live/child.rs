//! The worker process, as its parent sees it.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;

use super::protocol::Request;
use super::worker;
use crate::trial::Fault;

/// How soon a wait notices that it is no longer wanted.
const GLANCE: Duration = Duration::from_millis(5);
/// How long a killed worker gets to give its GPUs back.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Lost {
    #[error("no answer within {:.1} s", .0.as_secs_f64())]
    Silent(Duration),
    #[error("the process that talks to the driver ended: {0}")]
    Broken(String),
    #[error("no longer wanted")]
    Abandoned,
}

pub struct Child {
    process: Option<std::process::Child>,
    socket: BufReader<UnixStream>,
}

impl Child {
    /// `queues` is how many streams of one GPU can run at once. Each makes a context about 10 ms slower to start.
    pub fn spawn(queues: u8) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(GLANCE))?;
        // This path still leads to the running program after an upgrade has replaced its file.
        let process = Command::new("/proc/self/exe")
            .arg0("lanemap")
            .arg(worker::SUBCOMMAND)
            .envs(worker::ENVIRONMENT)
            .env("CUDA_DEVICE_MAX_CONNECTIONS", queues.to_string())
            .stdin(OwnedFd::from(theirs))
            // A worker stuck in the kernel must not keep the caller's pipes open.
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Ctrl-C is the parent's to handle.
            .process_group(0)
            .spawn()?;
        Ok(Self { process: Some(process), socket: BufReader::new(ours) })
    }

    pub fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        patience: Duration,
        is_unwanted: impl Fn() -> bool,
    ) -> Result<Result<T, Fault>, Lost> {
        let broken = |error: &dyn std::fmt::Display| Lost::Broken(error.to_string());
        let mut line = serde_json::to_vec(request).map_err(|error| broken(&error))?;
        line.push(b'\n');
        self.socket.get_mut().write_all(&line).map_err(|error| broken(&error))?;
        line.clear();
        let asked = Instant::now();
        loop {
            match self.socket.read_until(b'\n', &mut line) {
                Ok(_) if line.ends_with(b"\n") => return serde_json::from_slice(&line).map_err(|error| broken(&error)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                _ => return Err(broken(&self.reap().recv_timeout(EXIT_PATIENCE).unwrap_or_default())),
            }
            if is_unwanted() {
                return Err(Lost::Abandoned);
            } else if asked.elapsed() > patience {
                return Err(Lost::Silent(patience));
            }
        }
    }

    /// Kills it, and waits a little for it to be gone.
    pub fn end(mut self) {
        let _ = self.reap().recv_timeout(EXIT_PATIENCE);
    }

    /// Kills it, and leaves the waiting to a thread, since a process stuck in the driver may never end.
    fn reap(&mut self) -> mpsc::Receiver<String> {
        let (ended, status) = mpsc::channel();
        if let Some(mut process) = self.process.take() {
            let _ = kill_process(Pid::from_child(&process), Signal::KILL);
            std::thread::spawn(move || ended.send(process.wait().map_or_else(|e| e.to_string(), |s| s.to_string())));
        }
        status
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.reap();
    }
}
