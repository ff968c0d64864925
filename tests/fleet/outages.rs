//! Whatever breaks, real agents and coordinators mend it with no operator.

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use lanemap_testkit::fleet::{Coordinator, Daemon, Link, Postgres, Proxy, Signal, submission, until};
use lanemap_testkit::{Run, Sandbox, items, skip};
use serde_json::Value;
use tempfile::TempDir;
use tonic::Code;

use crate::stores::{Kind, on_both_stores};
use crate::{attach, marked, marks, report, reported};

on_both_stores!(
    a_full_disk_heals,
    a_partition_from_an_agent_heals,
    two_coordinators_give_the_same_answers,
    one_of_two_coordinators_can_be_lost
);

const BRISK: &str = "--heartbeat 250ms --stale-after 3s";

fn agent(sandbox: &Sandbox, name: &str, coordinators: &str) -> Daemon {
    Daemon::start(&mut sandbox.command(&format!("agent --simulate mixed-3 --name {name} --coordinator {coordinators}")))
}

#[track_caller]
fn wait_for(coordinator: &Coordinator, name: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    until(&format!("{name} to have {field} {value}"), || {
        let fleet = serde_json::from_str::<Value>(&coordinator.get(&format!("/v1/nodes?nodes={name}")).1).unwrap();
        fleet["nodes"][0][field] == value
    });
}

fn wait_for_store(coordinator: &Coordinator, is_up: bool) {
    let line = format!("\nlanemap_store_up {}\n", u8::from(is_up));
    until(line.trim(), || coordinator.get("/metrics").1.contains(&line));
}

/// Has the node's agent probe again, as soon as the coordinator takes orders.
fn reports_again(coordinator: &Coordinator, name: &str, total: u64) {
    until("an order to be taken", || coordinator.run(&format!("probe {name}")).code == Some(0));
    wait_for(coordinator, name, "reports", total);
    wait_for(coordinator, name, "stale", false);
}

/// A small file system of its own.
struct Disk(TempDir);

impl Disk {
    fn mount() -> Option<Self> {
        let folder = TempDir::new().unwrap();
        let mount = Run::of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=96m", "tmpfs"]).arg(folder.path()));
        if mount.code == Some(0) { Some(Self(folder)) } else { skip("a full disk needs the right to mount a tmpfs") }
    }

    fn fill(&self) -> PathBuf {
        let ballast = self.0.path().join("ballast");
        let mut file = std::fs::File::options().append(true).create(true).open(&ballast).unwrap();
        while file.write_all(&[0; 1 << 16]).is_ok() {}
        ballast
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Run::of(Command::new("umount").arg("--lazy").arg(self.0.path()));
    }
}

async fn a_full_disk_heals(kind: Kind) {
    let Some(disk) = Disk::mount() else { return };
    let sandbox = Sandbox::default();
    let mut store = kind.open_in(disk.0.path(), disk.0.path(), &[]);
    let coordinator = Coordinator::start(&sandbox, &format!("{} --heartbeat 250ms", store.flag));
    let base = report("n1");
    let mut link = reported(&coordinator, &marked(&base, 1)).await;

    // A database has some room inside its files, so the first few may still fit.
    let ballast = disk.fill();
    let mut sequence = 2;
    let failure = loop {
        match link.submit(submission(sequence, &marked(&base, sequence))).await {
            Ok(refusal) => assert_eq!(refusal, ""),
            Err(failure) => break failure,
        }
        sequence += 1;
        assert!(sequence < 1000, "the disk never ran out");
    };
    assert_eq!(failure.code(), Code::Unavailable, "{failure}");
    assert_eq!(items(&coordinator.json("place --count 2")["ranks"]).len(), 2);
    let _agent = agent(&sandbox, "n2", &coordinator.url);

    std::fs::remove_file(ballast).unwrap();
    until("the waiting agent's report", || {
        store.server.iter_mut().for_each(Postgres::revive);
        coordinator.node("n2").is_some()
    });
    attach(&coordinator, "n1").await.store(sequence, &marked(&base, sequence)).await;
    assert_eq!(marks(&coordinator, "n1"), (1..=sequence).map(|mark| mark.to_string()).collect::<Vec<_>>());
    wait_for_store(&coordinator, true);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_database_restart_heals() {
    let (sandbox, mut server) = (Sandbox::default(), Postgres::start());
    let coordinator = Coordinator::start(&sandbox, &format!("--store {} --heartbeat 250ms", server.url()));
    let _agent = agent(&sandbox, "n1", &coordinator.url);
    wait_for(&coordinator, "n1", "reports", 1);
    reported(&coordinator, &marked(&report("n2"), "just before")).await;

    server.crash();
    wait_for_store(&coordinator, false);
    assert_eq!(items(&coordinator.json("place --count 2")["ranks"]).len(), 2);
    coordinator.run("pause n1").exits(3).says("cannot use its store");
    let _joins_meanwhile = agent(&sandbox, "n3", &coordinator.url);

    server.revive();
    wait_for(&coordinator, "n3", "reports", 1);
    reports_again(&coordinator, "n1", 2);
    assert_eq!(marks(&coordinator, "n2"), ["just before"]);
}

/// SQLite has no server of its own: the coordinator's restart is the database's.
#[test]
fn a_restart_on_sqlite_heals() {
    let sandbox = Sandbox::default();
    let mut coordinator = Coordinator::start(&sandbox, BRISK);
    let _agent = agent(&sandbox, "n1", &coordinator.url);
    wait_for(&coordinator, "n1", "reports", 1);
    coordinator.process.stop(Signal::KILL);
    let _joins_meanwhile = agent(&sandbox, "n2", &coordinator.url);
    coordinator.restart();
    wait_for(&coordinator, "n2", "reports", 1);
    reports_again(&coordinator, "n1", 2);
}

async fn a_partition_from_an_agent_heals(kind: Kind) {
    let sandbox = Sandbox::default();
    let store = kind.open(&sandbox);
    let coordinator = Coordinator::start(&sandbox, &format!("{} {BRISK}", store.flag));
    let proxy = Proxy::to(coordinator.address().parse::<std::net::SocketAddr>().unwrap().port());
    let _agent = agent(&sandbox, "n1", &format!("http://127.0.0.1:{}", proxy.port));
    wait_for(&coordinator, "n1", "reports", 1);

    proxy.cut();
    wait_for(&coordinator, "n1", "stale", true);
    coordinator.run("place --count 2").exits(1);
    coordinator.run("probe n1").exits(0);
    proxy.heal();
    wait_for(&coordinator, "n1", "reports", 2);
    until("n1 to be placed on", || coordinator.run("place --count 2").code == Some(0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_coordinator_cut_off_from_the_database_gives_way_and_catches_up() {
    let (sandbox, server) = (Sandbox::default(), Postgres::start());
    let proxy = Proxy::to(server.port);
    let cut_off = Coordinator::start(&sandbox, &format!("--store {} {BRISK}", Postgres::url_at(proxy.port)));
    let other = Coordinator::start(&sandbox, &format!("--store {} {BRISK}", server.url()));
    let both = format!("{},{}", cut_off.url, other.url);
    let mut link = reported(&cut_off, &report("n0")).await;

    proxy.cut();
    let _agent = agent(&sandbox, "n1", &both);
    assert_eq!(link.submit(submission(2, &report("n0"))).await.unwrap_err().code(), Code::Unavailable);
    wait_for(&other, "n1", "reports", 1);
    until("it to stop answering", || cut_off.get("/readyz").0 == 503);
    assert_eq!(items(&sandbox.json(&format!("nodes --coordinator {both}"))["nodes"]).len(), 2);

    proxy.heal();
    wait_for(&cut_off, "n1", "reports", 1);
    reports_again(&cut_off, "n1", 2);
}

/// Without the fields that depend on when it was asked.
fn timeless(mut answer: Value) -> Value {
    match &mut answer {
        Value::Object(fields) => {
            fields.retain(|name, _| !["seen_at", "age_seconds"].contains(&name.as_str()));
            fields.values_mut().for_each(|value| *value = timeless(value.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|value| *value = timeless(value.take())),
        _ => {}
    }
    answer
}

async fn two_coordinators_give_the_same_answers(kind: Kind) {
    let sandbox = Sandbox::default();
    let store = kind.open(&sandbox);
    let pair = [(); 2].map(|()| Coordinator::start(&sandbox, &store.flag));
    let remotes = pair.each_ref().map(Coordinator::remote);
    let floods = (0..6).map(|number| {
        let (remote, name) = (remotes[number % 2].clone(), format!("n{number}"));
        async move {
            let faults: &[&str] = if number == 3 { &["gpu1:corrupt"] } else { &[] };
            let base = lanemap_testkit::fleet::probed(&lanemap_testkit::fleet::simulation("mixed-3", &name, faults));
            let mut link = Link::open(&remote, &name, "first").await.unwrap();
            for sequence in 1..=10 {
                link.store(sequence, &marked(&base, sequence)).await;
            }
            link
        }
    });
    let mut links = futures_util::future::join_all(floods).await;

    // Orders reach an agent that is attached to the other one.
    pair[1].run("pause n0 --reason repairs").exits(0);
    links[0].orders_become(|orders| orders.pause_reason == "repairs").await;
    pair[0].run("nodes --remove n5").exits(0);
    assert_eq!(links[5].ending().await.message(), "n5 was removed from the fleet");
    // So does a resent report that the other one had stored.
    attach(&pair[1], "n2").await.store(10, &report("n2")).await;

    for path in ["nodes", "check", "map", "history?node=n2", "place?count=2", "place?count=7", "affinity?nodes=n1"] {
        let answer = |one: &Coordinator| {
            let (status, body) = one.get(&format!("/v1/{path}"));
            assert_eq!(status, 200, "{path}: {body}");
            timeless(serde_json::from_str(&body).unwrap())
        };
        until(&format!("both to give one answer to {path}"), || answer(&pair[0]) == answer(&pair[1]));
    }
    assert_eq!(marks(&pair[0], "n2").len(), 10);
    assert_eq!(pair[0].node("n3").unwrap()["status"], "fail");
}

async fn one_of_two_coordinators_can_be_lost(kind: Kind) {
    let sandbox = Sandbox::default();
    let store = kind.open(&sandbox);
    let mut pair = [(); 2].map(|()| Coordinator::start(&sandbox, &format!("{} {BRISK}", store.flag)));
    let both = format!("{},{}", pair[0].url, pair[1].url);
    let _agent = agent(&sandbox, "n1", &both);
    wait_for(&pair[0], "n1", "reports", 1);
    let holds_agent = |one: &Coordinator| one.get("/metrics").1.contains("\nlanemap_agent_streams 1\n");
    if !holds_agent(&pair[0]) {
        pair.reverse();
    }
    let [mut lost, survivor] = pair;

    // By the time that a silent node goes stale, one that only the other coordinator hears must not have.
    reported(&survivor, &report("silent")).await.close().await;
    wait_for(&survivor, "silent", "stale", true);
    assert!(!survivor.process.log().contains("n1 has gone") && !survivor.process.log().contains("n1 and"));

    lost.process.stop(Signal::KILL);
    let clients = format!("--coordinator {},{}", lost.url, survivor.url);
    until("a client to fail over", || sandbox.run(&format!("place --count 2 {clients}")).code == Some(0));
    reports_again(&survivor, "n1", 2);
    lost.restart();
    assert_eq!(lost.node("n1").unwrap()["reports"], 2);
}
