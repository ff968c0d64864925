//! The topology that a virtual machine hides is recovered from measurements alone.

use lanemap_testkit::{Sandbox, assert_near, items, number, sample};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::grade::mark;
use crate::map;

/// The GPUs of each link in a list, which must be the same in both directions and have this capacity.
#[track_caller]
fn links(list: &Value, gbps: f64) -> Value {
    items(list).iter().for_each(|link| assert_near(number(&link["gbps"]), gbps, 0.05));
    let towards = |direction: &str| -> Value {
        items(list).iter().filter(|link| link["direction"] == direction).map(|link| link["gpus"].clone()).collect()
    };
    assert_eq!(towards("to_gpu"), towards("to_host"));
    towards("to_gpu")
}

fn nearest(nodes: [u16; 8]) -> Value {
    nodes.map(|node| json!({"nearest": [node]})).into()
}

#[test]
fn switches_sockets_and_locality_are_recovered_with_and_without_noise() {
    for noise in ["0", "0.2"] {
        let node = map(&format!("pcie-8 --hide-topology --noise {noise}"));
        assert_eq!([&node["switches"], &node["gpus"][0]["numa"]], [&json!([]); 2]);
        assert_eq!(links(&node["shared_links"], 25.0), json!([[0, 1], [2, 3], [4, 5], [6, 7]]));
        assert_eq!(links(&node["socket_links"], 20.0), json!([[0, 1, 2, 3], [4, 5, 6, 7]]));
        assert_eq!(node["localities"], nearest([0, 0, 0, 0, 1, 1, 1, 1]));
    }
}

#[test]
fn nothing_is_shared_where_each_gpu_has_its_own_link() {
    let node = map("nvswitch-8 --hide-topology --noise 0.3");
    assert_eq!([&node["shared_links"], &node["disagreements"]], [&json!([]); 2]);
    assert_eq!(node["localities"], nearest([0, 0, 0, 0, 1, 1, 1, 1]));
}

#[test]
fn vendors_files_are_recovered() {
    for (file, gbps, nodes) in
        [("aws-p4d", 12.5, [0, 0, 0, 0, 1, 1, 1, 1]), ("azure-ndv4", 25.0, [1, 1, 0, 0, 3, 3, 2, 2])]
    {
        let Some(path) = sample(&format!("nccl/{file}.xml")) else { return };
        let node = map(&format!("{} --hide-topology", path.display()));
        assert_eq!(links(&node["shared_links"], gbps), json!([[0, 1], [2, 3], [4, 5], [6, 7]]));
        assert_eq!(node["localities"], nearest(nodes));
    }
}

#[test]
fn a_false_declaration_is_shown_beside_the_measurement() {
    let sandbox = Sandbox::default();
    let mut saved = sandbox.json("map --simulate pcie-4");
    assert_eq!(saved["nodes"][0]["disagreements"], json!([]));
    let gpu = &mut saved["nodes"][0]["gpus"][1];
    (gpu["numa"], gpu["switch"]) = (json!([1]), json!(1));
    sandbox.write("wrong.json", saved.to_string());
    (sandbox.run("map --from wrong.json").exits(0))
        .says("gpu1: declared on numa1; measured nearest to numa0")
        .says("gpu0, gpu1: declared with no switch in common; measured sharing 25.0 GB/s");
}

/// This machine has four GPUs and one node, whose memory they can fill.
#[test]
fn the_only_nodes_memory_is_not_passed_off_as_a_switch() {
    let node = map("random --seed 78");
    let doubted = items(&node["shared_links"]).iter().filter(|link| link["may_be_memory"] == true).cloned().collect();
    assert_eq!(links(&doubted, 130.0), json!([[0, 1, 2, 3]]));
    assert_eq!(node["disagreements"], json!([]));
}

/// The benchmark runs 1,000. On seed 224, the only node's full memory hides a switch that has a narrow GPU.
#[test]
fn random_machines_come_out_wholly_right() {
    let cases = (0..24).chain([224, 447]).map(|seed| (seed, 0.0)).chain((24..32).map(|seed| (seed, 0.2)));
    let all: Vec<_> = cases.collect::<Vec<_>>().into_par_iter().map(|(seed, noise)| mark(seed, noise)).collect();
    for marks in &all {
        assert!(marks.errors.is_empty(), "seed {}: {:#?}", marks.seed, marks.errors);
    }
    assert!(all.iter().map(|marks| marks.found.len()).sum::<usize>() > 100);
    assert!(all.iter().map(|marks| marks.placed).sum::<usize>() > 50);
}
