//! Reports from later releases are taken, broken ones are refused, and limits hold.

use std::io::{Read, Write};
use std::net::TcpStream;

use lanemap_proto::v1::{self, Submission};
use lanemap_proto::{decode_report, encode_report, fetch_reports};
use lanemap_testkit::Sandbox;
use lanemap_testkit::fleet::{Coordinator, Link, PATIENCE, probed, simulation};
use prost::Message;
use tonic::Code;

use crate::{attach, report, reported};

fn raw(sequence: u64, report: Vec<u8>) -> Submission {
    Submission { sequence, report: report.into(), ..Submission::default() }
}

#[test]
fn a_report_and_its_vitals_cross_the_wire_unchanged() {
    for (machine, fault) in [("nvswitch-8", "gpu1:hang"), ("cube-mesh-8", "gpu2:missing"), ("pcie-8", "gpu3:corrupt")] {
        let simulation = simulation(machine, "n1", &[fault]);
        let (report, vitals) = (probed(&simulation), simulation.vitals().unwrap());
        assert_eq!(decode_report(&encode_report(&report)).unwrap(), report);
        assert_eq!(v1::Vitals::from(&vitals).try_into(), Ok(vitals));
    }
    let full = lanemap_agent::probe::Options { level: lanemap_agent::probe::Level::Full, ..Default::default() };
    let report =
        lanemap_agent::probe::run(&mut simulation("mixed-3", "n1", &[]).hardware().unwrap(), &full, &()).unwrap();
    assert!(!report.sweeps.is_empty());
    assert_eq!(decode_report(&encode_report(&report)).unwrap(), report);
}

#[test]
fn no_damage_to_an_encoded_report_causes_a_panic() {
    let encoded = encode_report(&report("n1"));
    let mut refused = 0;
    for at in (0..encoded.len()).step_by(13) {
        let mut damaged = encoded.to_vec();
        damaged[at] ^= 1 << (at % 8);
        refused += usize::from(decode_report(&encoded[..at]).is_err());
        match decode_report(&damaged) {
            Ok(report) => drop(lanemap_coordinator::fleet::Node::of(report, &Default::default())),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > encoded.len() / 13);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_newer_agents_fields_and_probe_kinds_are_accepted() {
    let sandbox = Sandbox::default();
    let mut coordinator = Coordinator::start(&sandbox, "");
    let known = report("n1");
    let mut newer = v1::Report::from(&known);
    let transfer = newer.transfers[0];
    let flow = transfer.flow.unwrap();
    newer.transfers.extend([
        v1::Transfer { load: 77, ..transfer },
        v1::Transfer { flow: Some(v1::Flow { engine: 77, ..flow }), ..transfer },
        // An endpoint of a new kind, such as a NIC, reads as none.
        v1::Transfer { flow: Some(v1::Flow { to: None, ..flow }), ..transfer },
        v1::Transfer { figure: Some(v1::Figure { gap: 77, ..Default::default() }), ..transfer },
    ]);
    newer.groups.push(v1::Group { purpose: 77, ..newer.groups[0].clone() });
    newer.machine.as_mut().unwrap().peer_links.push(v1::PeerLink { kind: 77, ..Default::default() });
    let mut encoded = newer.encode_to_vec();
    prost::encoding::string::encode(900, &"a field of the future".to_owned(), &mut encoded);

    let mut link = attach(&coordinator, "n1").await;
    link.say(None).await;
    assert_eq!(link.submit(raw(1, encoded)).await.unwrap(), "");
    coordinator.restart();
    let stored = fetch_reports(&coordinator.connection(), Vec::new()).await.unwrap().remove(0);
    assert_eq!((stored.transfers.len(), stored.groups.len()), (known.transfers.len(), known.groups.len()));
    assert_eq!(stored.machine, known.machine);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_report_changes_nothing() {
    let sandbox = Sandbox::default();
    let coordinator = Coordinator::start(&sandbox, "");
    let good = report("n1");
    let mut link = reported(&coordinator, &good).await;
    let before = [coordinator.get("/v1/map"), coordinator.get("/v1/history?node=n1")];

    fn machine(report: &mut v1::Report) -> &mut v1::Machine {
        report.machine.as_mut().unwrap()
    }
    type Damage = fn(&mut v1::Report);
    let cases: [(&str, Damage); 10] = [
        ("NaN", |it| it.transfers[0].figure = Some(v1::Figure { gbps: f64::NAN, ..Default::default() })),
        ("gpu9 is used", |it| it.transfers[0].flow.as_mut().unwrap().to = Some(v1::flow::To::ToGpu(9))),
        ("the machine has none", |it| it.latencies[0].from_gpu = 1 << 16),
        ("after its parent", |it| {
            machine(it).switches = vec![v1::PcieSwitch { parent: Some(0), ..Default::default() }]
        }),
        ("more GPUs than the limit", |it| machine(it).gpus.resize(50_000, v1::Gpu::default())),
        ("more transfers than the limit", |it| it.transfers.resize(200_001, v1::Transfer::default())),
        ("not a node name", |it| it.name = "../<script>".into()),
        ("speaks for n1", |it| it.name = "n2".into()),
        ("control character", |it| it.notes.push("\x1b[2J".into())),
        ("not a CPU list", |it| machine(it).numa_nodes[0].cpus = "9-1".into()),
    ];
    for (reason, damage) in cases {
        let mut damaged = v1::Report::from(&good);
        damage(&mut damaged);
        let refusal = link.submit(raw(2, damaged.encode_to_vec())).await.unwrap();
        assert!(refusal.contains(reason), "{reason}: {refusal:?}");
    }
    assert!(link.submit(raw(2, vec![0xff; 100])).await.unwrap().contains("not valid"));
    assert!(link.submit(raw(0, encode_report(&good).into())).await.unwrap().contains("starts from 1"));
    assert_eq!(link.submit(raw(2, vec![0; 17 << 20])).await.unwrap_err().code(), Code::OutOfRange);
    for (name, id) in [("a b", "first"), ("*", "first"), ("n3", ""), ("n3", "\0")] {
        assert_eq!(Link::open(&coordinator.remote(), name, id).await.unwrap_err().code(), Code::InvalidArgument);
    }
    assert_eq!([coordinator.get("/v1/map"), coordinator.get("/v1/history?node=n1")], before);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_chatters_is_slowed_to_the_stated_rate() {
    let sandbox = Sandbox::default();
    let coordinator = Coordinator::start(&sandbox, "");
    let (mut link, started) = (attach(&coordinator, "n1").await, std::time::Instant::now());
    for _ in 0..300 {
        link.say(None).await;
    }
    link.submit(raw(0, Vec::new())).await.unwrap();
    assert!(started.elapsed().as_millis() >= 900, "250 at once and then 50 a second took {:?}", started.elapsed());
}

#[test]
fn a_caller_that_never_finishes_a_request_is_dropped_and_delays_nobody() {
    let sandbox = Sandbox::default();
    let coordinator = Coordinator::start(&sandbox, "");
    let stalled = ["", "GET /v1/no", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"].map(|start| {
        let mut socket = TcpStream::connect(coordinator.address()).unwrap();
        socket.write_all(start.as_bytes()).unwrap();
        socket
    });
    assert_eq!(coordinator.get("/v1/nodes").0, 200);
    for mut socket in stalled {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.read_to_end(&mut Vec::new()).expect("the coordinator to hang up");
    }
}
