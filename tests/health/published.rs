//! Figures that people have published, as the tools that they used print them.

use itertools::Itertools;
use lanemap_testkit::{Run, Sandbox, items, sample};

use crate::found;

/// What p2pBandwidthLatencyTest prints for one-way peer writes.
fn p2p(model: &str, gpus: usize, gbps: impl Fn(usize, usize) -> f64) -> String {
    let device = |at| format!("Device: {at}, {model}, pciBusID: {:x}, pciDeviceID: 0, pciDomainID:0\n", 16 * at + 7);
    let cell = |from, to| format!("{:7.2}", if from == to { 1300.0 } else { gbps(from, to) });
    let row = |from| format!("{from:6} {}\n", (0..gpus).map(|to| cell(from, to)).join(" "));
    let heading = (0..gpus).map(|to| format!("{to:7}")).join("");
    format!(
        "{}Unidirectional P2P=Enabled Bandwidth (P2P Writes) Matrix (GB/s)\n   D\\D{heading}\n{}",
        (0..gpus).map(device).join(""),
        (0..gpus).map(row).join("")
    )
}

/// What `nvidia-smi topo -m` prints.
fn topo(gpus: usize, path: impl Fn(usize, usize) -> &'static str) -> String {
    let cell = |from, to| if from == to { " X " } else { path(from, to) };
    let row = |from| format!("GPU{from}\t{}\t0-31\t0\n", (0..gpus).map(|to| cell(from, to)).join("\t"));
    let heading = (0..gpus).map(|at| format!("GPU{at}")).join("\t");
    format!("\t{heading}\tCPU Affinity\tNUMA Affinity\n{}", (0..gpus).map(row).join(""))
}

fn check(files: &[&str]) -> Run {
    let sandbox = Sandbox::default();
    let names =
        (0..).zip(files).map(|(at, text)| format!("--from {}", sandbox.write(&format!("{at}.txt"), text).display()));
    sandbox.run(&format!("check --json {}", names.collect_vec().join(" ")))
}

/// With the rates alone, and with the declared links too.
#[track_caller]
fn assert_healthy(rates: &str, links: &str) {
    for files in [&[rates][..], &[rates, links]] {
        let answer = check(files).exits(0).json();
        assert_eq!(answer["status"], "pass", "{:?}", found(&answer));
    }
}

#[test]
fn a_direct_mesh_is_healthy_at_a_third_of_nvswitch() {
    assert_healthy(&p2p("NVIDIA A100-SXM4-40GB", 4, |_, _| 93.0), &topo(4, |_, _| "NV4"));
    assert_healthy(&p2p("NVIDIA A100-SXM4-40GB", 8, |_, _| 275.0), &topo(8, |_, _| "NV12"));
}

#[test]
fn a_cube_mesh_is_healthy_with_its_unlinked_pairs_at_half() {
    let is_linked = |a: usize, b: usize| a / 4 == b / 4 || a % 4 == b % 4;
    let rates = p2p("Tesla P100-SXM2-16GB", 8, |a, b| if is_linked(a, b) { 18.4 } else { 9.2 });
    assert_healthy(&rates, &topo(8, |a, b| if is_linked(a, b) { "NV1" } else { "SYS" }));
}

#[test]
fn bridged_pairs_are_healthy_with_pcie_between_them() {
    for gpus in [4, 8] {
        let rates = p2p("NVIDIA A100 80GB PCIe", gpus, |a, b| if a / 2 == b / 2 { 275.0 } else { 21.0 });
        assert_healthy(&rates, &topo(gpus, |a, b| if a / 2 == b / 2 { "NV12" } else { "SYS" }));
    }
}

#[test]
fn sxm_boards_at_pcie_rates_warn_and_fail_where_nvlinks_are_declared() {
    let rates = p2p("NVIDIA A100-SXM4-80GB", 8, |a, b| 17.0 + ((3 * a + 5 * b) % 9) as f64);
    assert_eq!(found(&check(&[&rates]).exits(0).json()), ["warn links_idle node"]);
    assert_eq!(found(&check(&[&rates, &topo(8, |_, _| "NV12")]).exits(1).json()), ["fail links_idle node"]);
}

#[test]
fn one_slow_gpu_in_a_pasted_matrix_is_one_failure() {
    for (model, usual) in [("NVIDIA H100 80GB HBM3", 375.0), ("NVIDIA RTX A6000", 26.0)] {
        let rates = p2p(model, 8, |a, b| if a == 6 || b == 6 { usual / 2.0 } else { usual });
        assert_eq!(found(&check(&[&rates]).exits(1).json()), ["fail slow_peer gpu6 peer links"]);
    }
}

#[test]
fn links_that_a_file_only_declares_at_most_warn() {
    let one_off = topo(8, |a, b| if a == 2 || b == 2 { "SYS" } else { "NV18" });
    assert_eq!(found(&check(&[&one_off]).exits(0).json()), ["warn links_down gpu2 peer links"]);
    assert_eq!(found(&check(&[&topo(2, |_, _| "NV3")]).exits(0).json()), ["warn links_down gpu0-gpu1"]);
}

#[test]
fn a_matrix_is_never_taken_as_proof_that_the_data_was_right() {
    let answer = check(&[&p2p("NVIDIA GeForce RTX 4090", 2, |_, _| 27.0)]).exits(0).json();
    assert!(answer["nodes"][0]["untested"].to_string().contains("data integrity"));
    assert_eq!(answer["nodes"][0]["origin"], "imported");
}

#[test]
fn no_sample_that_claims_no_fault_gets_a_failure_or_a_warning() {
    let Some(samples) = sample("") else { return };
    let folders = ["hwloc", "nccl", "measured"].into_iter().flat_map(|folder| samples.join(folder).read_dir().unwrap());
    let paths = folders.map(|entry| entry.unwrap().path().display().to_string());
    let paths = paths.filter(|path| !path.ends_with("expected.json") && !path.contains("-corrupt.")).collect_vec();
    let machines = paths.iter().into_group_map_by(|path| path.rsplit('/').next().unwrap().split('.').next());
    let together = machines.into_values().filter(|files| files.len() > 1);
    assert!(paths.len() > 30);
    for files in paths.iter().map(|path| vec![path]).chain(together) {
        let answer = Sandbox::default().json(&format!("check --from {}", files.iter().join(" --from ")));
        assert_eq!(found(&answer), [""; 0], "{files:?}");
    }
}

#[test]
fn the_sick_sample_warns_of_its_slow_direction_and_claims_nothing_of_its_data() {
    let Some(file) = sample("measured/rtx4090-2gpu-corrupt.p2p.txt") else { return };
    let answer = Sandbox::default().json(&format!("check --from {}", file.display()));
    assert_eq!(found(&answer), ["warn slow_peer gpu0-gpu1"]);
    assert!(items(&answer["nodes"][0]["untested"]).iter().any(|line| line.to_string().contains("not checked")));
}
