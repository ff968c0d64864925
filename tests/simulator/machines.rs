//! Built-in machines, machines from files, noise and seeds.

use lanemap_testkit::{Sandbox, assert_near, items, number, sample};

use crate::{alone, map, rate};

#[test]
fn built_in_machines_carry_their_stated_rates() {
    let nvswitch = map("nvswitch-8 --level quick");
    assert_near(rate(&nvswitch, "numa0", "gpu0"), 55.0, 0.02);
    assert_near(rate(&nvswitch, "gpu0", "gpu7"), 370.0, 0.02);

    let pcie = map("pcie-8");
    assert_near(rate(&pcie, "numa0", "gpu0"), 25.0, 0.02);
    assert_near(rate(&pcie, "numa1", "gpu0"), 20.0, 0.02);

    let mesh = map("cube-mesh-8 --level quick");
    assert_near(rate(&mesh, "gpu0", "gpu3"), 2.0 * rate(&mesh, "gpu0", "gpu1"), 0.02);
    assert_eq!(alone(&mesh, "gpu0", "gpu7")["through_host"], true);

    let mixed = map("mixed-3 --level quick");
    let cores: Vec<f64> = items(&mixed["gpus"]).iter().map(|gpu| number(&gpu["cuda_cores"])).collect();
    assert_eq!(cores, [6912.0, 16384.0, 2560.0]);
}

#[test]
fn every_figure_is_marked_simulated() {
    let node = map("pcie-4");
    assert_eq!(node["origin"], "simulated");
    for list in ["transfers", "groups", "latencies"] {
        let figures = items(&node[list]);
        assert!(!figures.is_empty() && figures.iter().all(|figure| figure["origin"] == "simulated"), "{list}");
    }
    assert!(Sandbox::default().run("map --simulate mixed-3").exits(0).stdout.to_lowercase().contains("simulated"));
}

#[test]
fn a_seed_repeats_its_noise() {
    let rates = |seed: u32| -> Vec<f64> {
        let node = map(&format!("mixed-3 --noise 0.3 --seed {seed}"));
        items(&node["transfers"]).iter().filter_map(|transfer| transfer["gbps"].as_f64()).collect()
    };
    assert_eq!(rates(5), rates(5));
    assert_ne!(rates(5), rates(6));
}

#[test]
fn bad_requests_say_what_would_do() {
    let sandbox = Sandbox::default();
    for (arguments, message) in [
        ("dgx", "cube-mesh-8"),
        ("pcie-0", "1 to 128 GPUs"),
        ("nvswitch-129", "1 to 128 GPUs"),
        ("pcie-8 --noise 1", "under 1"),
        ("pcie-8 --noise NaN", "under 1"),
        ("pcie-8 --fault gpu0:melt", "nvlink-down"),
        ("pcie-8 --fault gpu8:half", "has 8 GPUs"),
        ("pcie-8 --fault gpu0:nvlink-down", "has no NVLink"),
        ("mixed-3 --fault gpu0:uplink", "behind no PCIe switch"),
    ] {
        sandbox.run(&format!("map --simulate {arguments}")).exits(2).says(message);
    }
}

#[test]
fn a_saved_map_can_be_simulated_with_a_new_fault() {
    let sandbox = Sandbox::default();
    let saved = sandbox.write("node.json", sandbox.run("map --simulate pcie-4 --level quick --json").exits(0).stdout);
    let node = map(&format!("{} --fault gpu3:half --level quick", saved.display()));
    assert_near(rate(&node, "numa0", "gpu0"), 25.0, 0.02);
    assert_near(rate(&node, "numa1", "gpu3"), 12.5, 0.02);
}

#[test]
fn every_published_topology_can_be_simulated() {
    let Some(samples) = sample("") else { return };
    let files =
        ["hwloc", "nccl", "measured"].iter().flat_map(|folder| std::fs::read_dir(samples.join(folder)).unwrap());
    let is_topology = |path: &String| path.ends_with(".xml") || path.contains(".topo.");
    let paths: Vec<String> = files.map(|file| file.unwrap().path().display().to_string()).filter(is_topology).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let node = map(&format!("{path} --level quick"));
        let transfers = items(&node["transfers"]);
        assert!(!transfers.is_empty() && transfers.iter().all(|transfer| transfer["verified"] == true), "{path}");
    }
}
