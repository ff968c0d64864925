//! Each fault shows in its own GPU's figures, and in no other's.

use lanemap_testkit::{assert_near, items, number};

use crate::{alone, map, rate};

#[test]
fn narrow_links_slow_only_what_is_behind_them() {
    let node = map("pcie-8 --level quick --fault gpu0:half --fault gpu2:narrow --fault gpu4:uplink");
    for (gpu, expected) in [12.5, 25.0, 6.25, 25.0, 6.25, 6.25, 25.0, 25.0].into_iter().enumerate() {
        assert_near(rate(&node, &format!("numa{}", gpu / 4), &format!("gpu{gpu}")), expected, 0.02);
    }
    assert_eq!(node["gpus"][2]["pcie"]["current"]["width"], 4);
}

#[test]
fn lost_gpus_say_why_and_the_rest_are_measured() {
    let node = map("pcie-6 --fault gpu0:corrupt --fault gpu1:hang --fault gpu2:missing --fault gpu3:busy");
    let states: Vec<_> = items(&node["gpus"]).iter().map(|gpu| gpu["state"].clone()).collect();
    assert_eq!(states, ["corrupt", "hung", "missing", "busy", "ok", "ok"]);
    assert_near(rate(&node, "numa1", "gpu5"), 25.0, 0.02);
    assert_eq!(node["shared_links"][0]["gpus"], serde_json::json!([4, 5]));
}

#[test]
fn peer_faults_reroute_only_their_own_copies() {
    let node = map("nvswitch-4 --level quick --fault gpu0:nvlink-down --fault gpu1:nopeer");
    assert!(rate(&node, "gpu0", "gpu2") < 55.0);
    assert_eq!(alone(&node, "gpu1", "gpu2")["through_host"], true);
    assert_near(rate(&node, "gpu2", "gpu3"), 370.0, 0.02);
}

#[test]
fn a_collapse_needs_another_pair_to_be_copying() {
    let first_rate = |transfers: &str| {
        let command = format!("bench --simulate nvswitch-4 --fault gpu0:collapse {transfers}");
        number(&lanemap_testkit::Sandbox::default().json(&command)["transfers"][0]["gbps"])
    };
    assert!(first_rate("--do gpu0-gpu1:64MiB") > 300.0);
    assert!(first_rate("--do gpu0-gpu1:8MiB --do gpu2-gpu3:2GiB") < 4.0);
}
