//! What each level measures, and what a sick GPU does to the rest.

use itertools::Itertools;
use lanemap_testkit::map::Node;
use lanemap_testkit::{Sandbox, assert_near, items, number};

fn map(arguments: &str) -> Node {
    Sandbox::default().json(&format!("map --simulate {arguments}")).into()
}

fn count(node: &Node, from: &str, to: &str, load: &str) -> usize {
    let starts = |end: &serde_json::Value, kind| end.as_str().unwrap().starts_with(kind);
    let fields = [("load", load)];
    let verified = node.transfers(&fields).into_iter().filter(|t| t["verified"] == true && t["through_host"] == false);
    verified.filter(|t| starts(&t["from"], from) && starts(&t["to"], to) && t["from"] != t["to"]).count()
}

#[test]
fn the_standard_level_measures_every_route_in_every_way() {
    let node = map("nvswitch-8");
    for load in ["alone", "duplex"] {
        assert_eq!([count(&node, "numa", "gpu", load), count(&node, "gpu", "numa", load)], [2 * 8 * 2; 2]);
        assert_eq!(count(&node, "gpu", "gpu", load), 56 * 2 * 2);
    }
    assert_eq!(count(&node, "numa", "numa", "alone"), 2);
    assert_eq!(node.transfers(&[("from", "gpu3"), ("to", "gpu3")]).len(), 2);
    assert_eq!(items(&node.0["latencies"]).len(), 8 * 2 + 56);
    assert_near(node.rate("numa0", "gpu0"), 55.0, 0.02);
    assert_near(node.rate("gpu2", "gpu7"), 370.0, 0.02);
}

#[test]
fn the_quick_level_measures_each_gpu_from_its_own_node_and_each_pair_once() {
    let node = map("pcie-8 --level quick");
    assert_eq!([count(&node, "numa", "gpu", "alone"), count(&node, "gpu", "gpu", "alone")], [8 * 2, 28]);
    assert!(node.transfers(&[("load", "duplex")]).is_empty());
    assert!(node.transfers(&[("from", "numa0"), ("to", "gpu7")]).is_empty());
}

#[test]
fn the_full_level_adds_crowds_and_sweeps() {
    let node = map("nvswitch-8 --level full");
    assert_eq!([count(&node, "numa", "gpu", "all_gpus"), count(&node, "gpu", "numa", "all_gpus_duplex")], [16; 2]);
    for purpose in ["all_to_one", "one_to_all"] {
        let groups = items(&node.0["groups"]).iter().filter(|group| group["purpose"] == purpose).collect_vec();
        assert_eq!(groups.len(), 8 * 2 * 2);
        assert!(groups.iter().all(|group| (250.0..380.0).contains(&number(&group["gbps"]))), "{purpose}");
    }
    let mut swept =
        items(&node.0["sweeps"]).iter().map(|sweep| format!("{}-{}", sweep["from"], sweep["to"]).replace('"', ""));
    assert_eq!(swept.join(" "), "numa0-gpu0 gpu0-numa0 numa1-gpu0 gpu0-numa1 gpu0-gpu0 gpu0-gpu1");
}

#[test]
fn pairs_measured_side_by_side_get_their_rates_alone() {
    for machine in ["pcie-8", "pcie-8 --hide-topology", "pcie-8 --fault gpu2:collapse", "pcie-8 --fault gpu4:uplink"] {
        let node = map(machine);
        for (a, b) in (0..8).array_combinations().map(|[a, b]| (format!("gpu{a}"), format!("gpu{b}"))) {
            // One direction is always measured by itself, and the other in a batch.
            assert_near(node.rate(&b, &a), node.rate(&a, &b), 0.05);
        }
    }
}

#[test]
fn without_peer_access_copies_go_through_the_host_and_say_so() {
    let node = map("nvswitch-8 --fault gpu2:nopeer");
    let staged = node.transfers(&[("from", "gpu2"), ("to", "gpu5"), ("engine", "copy")]);
    assert!(staged.len() == 2 && staged.iter().all(|t| t["through_host"] == true && t["verified"] == true));
    assert_eq!(node.transfers(&[("from", "gpu2"), ("to", "gpu5"), ("engine", "kernel")])[0]["gap"], "unsupported");
    Sandbox::default().run("map --simulate nvswitch-8 --fault gpu2:nopeer").says("h through the host");
}

#[test]
fn a_sick_gpu_says_so_and_spoils_no_other_figure() {
    let faults = [
        ("corrupt", "corrupt", "corrupt"),
        ("hang", "hung", "timed_out"),
        ("missing", "missing", "failed"),
        ("busy", "busy", "busy"),
    ];
    for (fault, state, gap) in faults {
        let node = map(&format!("pcie-8 --fault gpu2:{fault}"));
        assert_eq!(node.states(), ["ok", "ok", state, "ok", "ok", "ok", "ok", "ok"]);
        assert_eq!(
            node.transfers(&[("from", "numa0"), ("to", "gpu2"), ("engine", "copy"), ("load", "alone")])[0]["gap"],
            gap
        );
        assert_eq!(node.spoilt_apart_from("gpu2").len(), 0, "{fault}");
        assert_near(node.rate("numa0", "gpu3"), 25.0, 0.02);
    }
}

#[test]
fn a_busy_gpu_is_measured_only_on_request() {
    let node = map("mixed-3 --fault gpu1:busy --force");
    assert!(node.states()[1] == "busy" && node.rate("numa0", "gpu1") > 0.0);
}

#[test]
fn gpus_can_be_chosen_in_any_spelling() {
    let node = map("pcie-8 --gpus gpu1,0000:50:00.0");
    assert_eq!(node.states().iter().positions(|state| *state == "ok").collect_vec(), [1, 4]);
    assert!(node.transfers(&[("to", "gpu0")]).is_empty());
    Sandbox::default().run("map --simulate pcie-8 --gpus 8").exits(2).says("this machine has gpu0 to gpu7");
}

#[test]
fn every_list_of_gpus_has_one_syntax() {
    let sandbox = Sandbox::default();
    for list in ["1-2", "gpu1-gpu2", "pcie-4/1-2", "1,pcie-4/gpu2"] {
        let ask = |command: &str| sandbox.json(&format!("{command} {list} --simulate pcie-4"));
        let each = |entries: &serde_json::Value, field: &str| {
            items(entries).iter().map(|it| &it[field]).sorted_by_key(|it| it.to_string()).join(" ")
        };
        assert_eq!(Node::from(ask("map --gpus")).states(), ["not_asked", "ok", "ok", "not_asked"]);
        assert_eq!(each(&ask("bench --do=all:HtoD --gpus")["transfers"], "to"), r#""gpu1" "gpu2""#);
        assert_eq!(each(&ask("split 10 --gpus")["shares"], "gpu"), "1 2");
        assert_eq!(each(&ask("place -n 2 --available")["ranks"], "gpu"), "1 2");
        assert_eq!(ask("check --fault gpu3:corrupt --gpus")["status"], "pass");
        sandbox.run(&format!("check --simulate pcie-4 --fault gpu2:corrupt --gpus {list}")).exits(1);
    }
    for command in ["map", "check", "bench", "split 10"] {
        for list in ["2-1", "3-4", "other/0"] {
            sandbox.run(&format!("{command} --gpus {list} --simulate pcie-4")).exits(2);
        }
    }
}

#[test]
fn the_text_marks_slow_cells_without_colour_and_fits_the_width() {
    for machine in
        ["pcie-8 --fault gpu3:narrow --level full --all", "nvswitch-24 --fault gpu3:half --level quick --all"]
    {
        let run = Sandbox::default().run(&format!("map --simulate {machine}")).exits(0).says("SIMULATED");
        let row = |label: &str| run.stdout.lines().find(|line| line.starts_with(label)).unwrap();
        assert!(row("gpu3 numa0").contains('!') && !row("gpu2 numa0").contains('!'));
        assert_eq!(run.stdout.lines().find(|line| line.chars().count() > 100 || line.contains('\x1b')), None);
    }
}

#[test]
fn eight_gpus_take_at_most_seventy_lines_with_the_verdict_first() {
    for (machine, verdict, share) in [
        ("nvswitch-8", "pass", "12.5%"),
        ("nvswitch-8 --noise 0.2", "pass", "12.5%"),
        ("nvswitch-8 --fault gpu3:narrow --fault gpu5:narrow", "fail", "16.7%"),
        ("nvswitch-8 --fault gpu6:slowdown", "fail", "14.3%"),
        ("nvswitch-8 --fault gpu6:slow-clock", "warn", "12.5%"),
        ("cube-mesh-8", "pass", "12.5%"),
        ("pcie-8 --fault gpu3:narrow", "fail", "14.3%"),
    ] {
        let run = Sandbox::default().run(&format!("map --simulate {machine}")).exits(0).says("Host to GPU").says(share);
        let lines: Vec<&str> = run.stdout.lines().collect();
        assert!(lines.len() <= 70 && lines[..3].contains(&format!("Verdict: {verdict}").as_str()), "{}", run.stdout);
    }
}

#[test]
fn many_nodes_get_a_summary_unless_all_is_asked_for() {
    let sandbox = Sandbox::default();
    sandbox.write("good", &sandbox.run("map --json --simulate pcie-4").exits(0).stdout);
    sandbox.write("bad", &sandbox.run("map --json --simulate pcie-4 --fault gpu1:narrow").exits(0).stdout);
    let map = |more: &str| sandbox.run(&format!("map --from n1=good --from n2=bad --from n3=good {more}")).exits(0);
    let summary = map("").says("3 nodes (3 simulated): 2 pass").says("FAIL  n2: gpu1's PCIe link").says("n[1-3]");
    assert!(!summary.stdout.contains("Peer links"));
    assert_eq!(map("--all").stdout.matches("Verdict:").count(), 3);
    map("n2").says("Verdict: fail").says("Peer links");
    let devices = |more: &str| sandbox.run(&format!("devices --from n1=good --from n2=bad {more}")).exits(0);
    assert!(!devices("").says("n[1-2]").stdout.contains("CUDA cores"));
    devices("").says("Driver Origin").says("simulated simulated n[1-2]");
    assert_eq!(["--all", "n2"].map(|more| devices(more).stdout.matches("CUDA cores").count()), [2, 1]);
    let shared = map("--from n4=bad --from n5=bad").says("Also:  n[4-5]");
    assert_eq!(shared.stdout.matches("FAIL").count(), 1);
}

#[test]
fn devices_and_place_say_once_what_gpus_have_in_common() {
    let sandbox = Sandbox::default();
    let devices =
        sandbox.run("devices --simulate nvswitch-8").exits(0).says("gpu0-7  Simulated H100").says("gpu4-7: 1");
    assert_eq!(["CUDA cores", ": GPU-"].map(|text| devices.stdout.matches(text).count()), [1, 8]);
    sandbox.run("place --simulate pcie-8 --count 2 --fault gpu1:busy,gpu5:busy").exits(0).says("gpu1 gpu5, busy");
}

#[test]
fn devices_lists_properties_and_copies_nothing() {
    let sandbox = Sandbox::default();
    let node = Node::from(sandbox.json("devices --simulate nvswitch-8"));
    assert!(node.0["gpus"][0]["cuda_cores"] == 16896 && items(&node.0["transfers"]).is_empty());
    sandbox
        .run("devices --simulate nvswitch-8")
        .says("CUDA cores 16896")
        .says("18 x nvlink to NVSwitch")
        .says("Warp size 32");
}
