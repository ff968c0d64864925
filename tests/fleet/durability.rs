//! An acknowledged report is on disk.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use lanemap_model::Report;
use lanemap_proto::connect::Remote;
use lanemap_testkit::fleet::{Coordinator, Link, Signal, submission};
use lanemap_testkit::{Sandbox, binary};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use tokio::sync::Notify;

use crate::stores::{Kind, on_both_stores};
use crate::{attach, marked, marks, report};

on_both_stores!(a_hundred_kills_lose_nothing, the_log_is_synced_before_each_acknowledgement, sigterm_drains);

/// An agent that always has another report.
struct Sender {
    report: Report,
    acknowledged: u64,
}

impl Sender {
    fn fleet() -> Vec<Self> {
        (1..=4).map(|number| Self { report: report(&format!("n{number}")), acknowledged: 0 }).collect()
    }

    /// Until the stream ends. What was in flight then is sent again next time, whether or not it was stored.
    async fn flood(&mut self, remote: &Remote, progress: &Notify) -> Result<(), tonic::Status> {
        let mut link = Link::open(remote, self.report.name.as_str(), "first").await?;
        loop {
            let sequence = self.acknowledged + 1;
            assert_eq!(link.submit(submission(sequence, &marked(&self.report, sequence))).await?, "");
            self.acknowledged = sequence;
            progress.notify_one();
        }
    }
}

/// Sends the signal a little after ingest has got going.
async fn interrupt(coordinator: &mut Coordinator<'_>, senders: &mut [Sender], delay: Duration, signal: Signal) {
    let (remote, progress) = (coordinator.remote(), Notify::new());
    let floods = join_all(senders.iter_mut().map(|sender| sender.flood(&remote, &progress)));
    tokio::join!(floods, async {
        tokio::time::timeout(lanemap_testkit::fleet::PATIENCE, progress.notified()).await.unwrap();
        tokio::time::sleep(delay).await;
        coordinator.process.signal(signal);
    });
}

async fn a_hundred_kills_lose_nothing(kind: Kind) {
    let sandbox = Sandbox::default();
    let store = kind.open(&sandbox);
    let arguments = format!("{} --keep-reports 100000", store.flag);
    let (mut senders, mut random) = (Sender::fleet(), Pcg64::seed_from_u64(6));
    for _ in 0..100 {
        let mut coordinator = Coordinator::start(&sandbox, &arguments);
        let delay = Duration::from_micros(random.random_range(0..30_000));
        interrupt(&mut coordinator, &mut senders, delay, Signal::KILL).await;
        assert_eq!(coordinator.process.wait(), None);
    }

    let coordinator = Coordinator::start(&sandbox, &arguments);
    assert!(senders.iter().map(|sender| sender.acknowledged).sum::<u64>() >= 100);
    for Sender { report, acknowledged } in senders {
        let stored = marks(&coordinator, report.name.as_str());
        assert!((acknowledged..=acknowledged + 1).contains(&(stored.len() as u64)), "{acknowledged}: {stored:?}");
        assert_eq!(stored, (1..=stored.len()).map(|mark| mark.to_string()).collect::<Vec<_>>());
        let node = coordinator.node(report.name.as_str()).unwrap();
        assert_eq!(node["reports"], stored.len());
        assert_eq!(node["driver_version"], stored.len().to_string());
    }
}

async fn sigterm_drains(kind: Kind) {
    let sandbox = Sandbox::default();
    let store = kind.open(&sandbox);
    let (mut coordinator, mut senders) = (Coordinator::start(&sandbox, &store.flag), Sender::fleet());
    let mut idle = attach(&coordinator, "idle").await;
    let mut changes = coordinator.connection().fleet().watch(lanemap_proto::v1::WatchRequest::default()).await.unwrap();
    interrupt(&mut coordinator, &mut senders, Duration::from_millis(100), Signal::TERM).await;

    assert_eq!(idle.ending().await.message(), "the coordinator is stopping");
    while changes.get_mut().message().await.is_ok_and(|change| change.is_some()) {}
    assert_eq!(coordinator.process.wait(), Some(0));
    assert!(!coordinator.process.log().contains("unfinished"));
    coordinator.restart();
    // Unlike after a kill, nothing is stored that its agent was not told of.
    for Sender { report, acknowledged } in senders {
        let stored = coordinator.node(report.name.as_str()).map_or(0.into(), |node| node["reports"].clone());
        assert_eq!(stored, acknowledged);
    }
}

/// strace holds each sync back by this many seconds, so an acknowledgement that did not wait for it would come first.
const SYNC_DELAY: f64 = 0.05;

const STRACE: [&str; 10] = [
    "strace",
    "--follow-forks",
    "--seccomp-bpf",
    "--output-separately",
    "--output=trace",
    "-ttt",
    "--decode-fds=path",
    "--string-limit=0",
    "--trace=pwrite64,fsync,fdatasync",
    "--inject=fsync,fdatasync:delay_enter=50ms",
];

async fn the_log_is_synced_before_each_acknowledgement(kind: Kind) {
    let sandbox = Sandbox::default();
    let mut store = kind.open_in(&sandbox.path(""), &std::env::temp_dir(), &STRACE);
    // With no heartbeat due, the reports are the only writes.
    let arguments = format!("coordinator --listen 127.0.0.1:0 --allow-simulated --heartbeat 1h {}", store.flag);
    let mut traced = sandbox.program(STRACE[0]);
    let coordinator = Coordinator::of(&sandbox, traced.args(&STRACE[1..]).arg(binary()).args(arguments.split(' ')));
    let (mut link, report) = (attach(&coordinator, "n1").await, report("n1"));
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let mut spans = Vec::new();
    for sequence in 1..=10 {
        let sent = now();
        link.store(sequence, &report).await;
        spans.push((sent, now()));
    }

    store.server.iter_mut().for_each(|server| server.crash());
    let calls = match &store.server {
        Some(server) => calls_on(server.folder(), "/pg_wal/0"),
        None => calls_on(&sandbox.path(""), "fleet.db-wal"),
    };
    for (sent, acknowledged) in spans {
        let between = || calls.iter().filter(|(at, _)| (sent..acknowledged).contains(at));
        let (written, _) = between().find(|(_, call)| call.starts_with("pwrite64")).expect("a write to the log");
        let synced = between().find(|(at, call)| at > written && call.contains("sync(") && call.contains("= 0"));
        assert!(synced.is_some_and(|(at, _)| at + SYNC_DELAY <= acknowledged), "{sent}..{acknowledged}: {calls:#?}");
    }
}

/// The traced calls on a file, each with the time that it was entered, in order.
fn calls_on(folder: &Path, file: &str) -> Vec<(f64, String)> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    let traces = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("trace."));
    let text: String = traces.map(|trace| std::fs::read_to_string(trace.path()).unwrap()).collect();
    let lines = text.lines().filter(|line| line.contains(file)).filter_map(|line| line.split_once(' '));
    let mut calls: Vec<(f64, String)> = lines.map(|(at, call)| (at.parse().unwrap(), call.to_owned())).collect();
    calls.sort_by(|a, b| a.0.total_cmp(&b.0));
    calls
}
