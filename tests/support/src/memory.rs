//! The memory that a command takes, with its children.

use std::process::{Command, Stdio};
use std::time::Duration;

use lanemap_model::Bytes;

/// The sum of each process's own peak, read every millisecond until the command ends.
pub fn peak_of(command: &mut Command) -> Bytes {
    let mut child = command.stdout(Stdio::null()).spawn().expect("a command that starts");
    let mut peak = 0;
    while child.try_wait().expect("a child to wait for").is_none() {
        peak = peak.max(family(child.id()).into_iter().filter_map(peak_kib).sum());
        std::thread::sleep(Duration::from_millis(1));
    }
    Bytes::kib(peak)
}

/// A process and its children.
pub fn family(parent: u32) -> Vec<u32> {
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|pid| *pid == parent || status(*pid, "PPid:") == Some(parent.into())).collect()
}

fn peak_kib(pid: u32) -> Option<u64> {
    status(pid, "VmHWM:")
}

fn status(pid: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?.parse().ok()
}
