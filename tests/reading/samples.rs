//! Published files from real machines.

use std::path::PathBuf;

use lanemap_testkit::map::Node;
use lanemap_testkit::{Run, Sandbox, items, sample};
use serde_json::{Value, json};

use crate::{assert_rates, each, transfer};

/// The map from these files together, unless the samples are not at hand.
fn published(names: &[&str]) -> Option<Node> {
    let paths: Vec<PathBuf> = names.iter().map(|name| sample(name)).collect::<Option<_>>()?;
    let sandbox = Sandbox::default();
    let mut command = sandbox.command("map --json");
    for path in paths {
        command.arg("--from").arg(path);
    }
    Some(Run::of(&mut command).exits(0).json().into())
}

/// Each GPU's one NUMA node as a digit, or `-`.
fn locality(node: &Node) -> String {
    let digit = |numa: &Value| if let [only] = items(numa) { only.to_string() } else { "-".into() };
    items(&each(node, "gpus", "numa")).iter().map(digit).collect()
}

#[test]
fn hwloc_exports_agree_with_hwloc() {
    let Some(path) = sample("hwloc/expected.json") else { return };
    let expected: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    for (name, expected) in expected.as_object().unwrap() {
        let node = published(&[&format!("hwloc/{name}")]).unwrap();
        let gpus: Value =
            items(&node.0["gpus"]).iter().map(|gpu| json!({"pci": gpu["pci"], "numa": gpu["numa"]})).collect();
        assert_eq!(json!({"numa_nodes": items(&node.0["numa_nodes"]).len(), "gpus": gpus}), *expected, "{name}");
    }
}

#[test]
fn topologies_give_their_gpus_and_links() {
    for (name, numa, links) in [
        ("hwloc/dgx2-v3.xml", "0000000011111111", 16),
        ("hwloc/power8-p100-v3.xml", "0011", 6),
        ("hwloc/tuolumne-mi300a-cpx.xml", "0123", 6),
        ("nccl/aws-g5.xml", "00001111", 0),
        ("nccl/aws-p4d.xml", "00001111", 0),
        ("nccl/azure-ncv4.xml", "0123", 0),
        ("nccl/azure-ndv2.xml", "00001111", 0),
        ("nccl/azure-ndv4.xml", "11003322", 0),
        ("nccl/dump-b200-gvisor.xml", "00001111", 8),
        ("nccl/dump-rtx4090-4gpu.xml", "3207", 0),
        ("nccl/rccl-16gcd.xml", "1111000033332222", 28),
        ("nccl/rccl-mi300x-8gpu.xml", "00001111", 28),
        ("measured/a100-8gpu.topo.partial.txt", "00001111", 8),
        ("measured/h100-8gpu.topo.partial.txt", "00001111", 8),
        ("measured/rtx4090-2gpu-corrupt.topo.txt", "--", 0),
        ("measured/rtx6000ada-4gpu.topo.txt", "0011", 0),
        ("measured/mi210-4gpu-archer2.rocm-bw.txt", "3210", 6),
    ] {
        let Some(node) = published(&[name]) else { return };
        assert_eq!((locality(&node).as_str(), items(&node.0["peer_links"]).len()), (numa, links), "{name}");
    }
}

#[test]
fn measurements_give_their_figures() {
    for (name, gpus, words, gbps) in [
        ("a100-8gpu.p2p.partial.txt", 8, "gpu5 gpu3 copy alone", 270.84),
        ("amd-8gpu-2socket.rocm-bw.partial.txt", 8, "numa1 gpu4 copy duplex", 47.495 / 2.0),
        ("gb200-4gpu.p2p.partial.txt", 4, "gpu1 gpu0 copy alone", 743.89),
        ("gb300-station.nvbandwidth.partial.txt", 1, "gpu0 numa0 copy duplex", 171.76),
        ("h100-8gpu.p2p.partial.txt", 8, "gpu2 gpu1 copy alone", 393.28),
        ("h800-8gpu.nvbandwidth.txt", 8, "numa0 gpu1 copy all_gpus_duplex", 24.64),
        ("h800-8gpu.nvbandwidth.txt", 8, "gpu1 gpu0 kernel alone read", 167.56),
        ("h800-8gpu.nvbandwidth.txt", 8, "gpu0 gpu1 kernel duplex", 327.84 / 2.0),
        ("mi210-4gpu-archer2.rocm-bw.txt", 4, "gpu3 gpu2 copy alone", 42.239),
        ("readme-8gpu-d2d.nvbandwidth.partial.txt", 8, "gpu6 gpu0 copy alone", 274.89),
        ("rtx4090-2gpu-corrupt.p2p.txt", 2, "gpu1 gpu0 copy alone", 11.46),
        ("rtx4090-2gpu-fixed-driver.p2p.txt", 2, "gpu0 gpu1 copy alone staged", 22.18),
        ("rtx5090-4gpu.nvbandwidth.json", 4, "gpu1 numa0 copy all_gpus", 37.5013),
        ("rtx6000ada-4gpu.p2p.txt", 4, "gpu0 gpu0 copy alone", 802.93 / 2.0),
    ] {
        let Some(node) = published(&[&format!("measured/{name}")]) else { return };
        assert_eq!(items(&node.0["gpus"]).len(), gpus, "{name}");
        assert_rates(&node, &[(words, gbps)]);
    }
}

#[test]
fn a_healthy_looking_matrix_of_corrupt_copies_is_not_verified() {
    let files = ["measured/rtx4090-2gpu-corrupt.p2p.txt", "measured/rtx4090-2gpu-corrupt.topo.txt"];
    let Some(node) = published(&files) else { return };
    assert_eq!(transfer(&node, "gpu0 gpu1 copy duplex")["verified"], false);
}

#[test]
fn a_clouds_hint_file_supplies_what_its_machines_hide() {
    let Some(g5) = published(&["nccl/aws-g5.xml", "hwloc/aws-g5-a10g.xml"]) else { return };
    assert_eq!(locality(&g5), "00001111");
    let p4d = published(&["hwloc/aws-p4d-a100.xml", "nccl/aws-p4d.xml"]).unwrap();
    assert_eq!(each(&p4d, "gpus", "switch"), json!([0, 0, 1, 1, 2, 2, 3, 3]));
    assert_eq!(items(&p4d.0["nics"]).len(), 8);
}

#[test]
fn every_published_topology_can_be_simulated() {
    let Some(folder) = sample("") else { return };
    let files = ["hwloc", "nccl", "measured"].into_iter().flat_map(|kind| folder.join(kind).read_dir().unwrap());
    let is_topology = |name: &str| name.ends_with(".xml") || name.contains(".topo.");
    let sandbox = Sandbox::default();
    for path in files.map(|entry| entry.unwrap().path()).filter(|path| is_topology(&path.to_string_lossy())) {
        let node: Node =
            Run::of(sandbox.command("map --json --level quick --simulate").arg(&path)).exits(0).json().into();
        assert!(items(&each(&node, "transfers", "verified")).contains(&json!(true)), "{}", path.display());
    }
}
