//! Slurm started on nothing but exported files.

use itertools::Itertools;
use lanemap_testkit::Sandbox;
use lanemap_testkit::fleet::{Coordinator, until};

use super::cluster::{Cluster, NODES};
use crate::{BRIDGES, describe_bridged_machine, report};

const SHOW_GPUS: &str = "sh -c 'echo $CUDA_VISIBLE_DEVICES'";

fn nodes_of_job(cluster: &Cluster, options: &str) -> String {
    until("the last job to end", || cluster.output("squeue -h").is_empty());
    cluster.output(&format!("srun {options} sh -c 'echo $SLURMD_NODENAME'")).lines().sorted().join(",")
}

pub fn the_exported_files_place_jobs(version: &str) {
    let sandbox = Sandbox::default();
    let Some(mut cluster) = Cluster::boot(&sandbox, version) else { return };
    let coordinator = Coordinator::start(&sandbox, "--stale-after 1h");
    describe_bridged_machine(&sandbox);
    for (node, rack) in NODES.into_iter().zip(["r1", "'row 2 #=x'"].iter().cycle()) {
        report(&coordinator, node, &format!("bridged.json --label rack={rack}"));
    }
    let lanemap = |cluster: &Cluster, command: &str| {
        cluster.run(&format!("LANEMAP_COORDINATOR={} lanemap {command}", coordinator.url))
    };
    let export = |cluster: &Cluster, format: &str, file: &str| {
        sandbox.write(&format!("etc/slurm/{file}"), lanemap(cluster, &format!("export {format}")).exits(0).stdout);
    };
    let is_old = version == "22.05";
    let detected = lanemap(&cluster, "export slurm-gres").exits(0).stdout;
    assert_eq!(detected.contains("Links="), is_old, "{detected}");

    export(&cluster, &format!("slurm-gres --gpu-type model {}", if is_old { "" } else { "--links" }), "gres.conf");
    export(&cluster, "slurm-nodes --gpu-type model", "nodes.conf");
    export(&cluster, "slurm-topology", "topology.conf");
    cluster.start("TopologyPlugin=topology/tree\n");
    let about_the_files = |line: &&String| {
        ["gres", "links", "cores", "switch", "topology"].iter().any(|it| line.to_lowercase().contains(it))
    };
    assert_eq!(cluster.errors().iter().find(about_the_files), None);

    let bridges = BRIDGES.map(|[a, b]| format!("{a},{b}"));
    assert!(bridges.contains(&cluster.output(&format!("srun --gpus=2 {SHOW_GPUS}"))));
    if is_old {
        assert!(bridges.contains(&cluster.output(&format!("srun --gres=gpu:2 {SHOW_GPUS}"))));
    }
    assert!(["n1,n3", "n2,n4"].contains(&&*nodes_of_job(&cluster, "-N2 --gpus-per-node=8")));
    assert_eq!(nodes_of_job(&cluster, "-N4 -C 'lanemap_healthy&lanemap_host20'"), "n1,n2,n3,n4");

    // The files have it that all are alike. Now n4 alone has every GPU on NVLink, and n1 has a fault.
    report(&coordinator, "n4", "nvswitch-8");
    report(&coordinator, "n1", "bridged.json --fault gpu0:narrow");
    cluster.output("scontrol update NodeName=n4 AvailableFeatures=own,lanemap_gone ActiveFeatures=own,lanemap_gone");
    lanemap(&cluster, "slurm weigh").exits(0);
    assert_eq!(lanemap(&cluster, "slurm weigh").exits(0).stdout, "");
    assert_eq!(nodes_of_job(&cluster, "--gpus=1"), "n4");
    assert_eq!(nodes_of_job(&cluster, "-N3"), "n2,n3,n4");
    assert_eq!(nodes_of_job(&cluster, "-C 'own&lanemap_linked&lanemap_peer300'"), "n4");
    assert!(!cluster.output("sinfo -h -o %f").contains("lanemap_gone"));

    if !is_old {
        report(&coordinator, "n4", "bridged.json --label rack='row 2 #=x'");
        report(&coordinator, "n1", "bridged.json --label rack=r1");
        export(&cluster, "slurm-gres --gpu-type model", "gres.conf");
        export(&cluster, "slurm-topology --block", "topology.conf");
        cluster.start("TopologyPlugin=topology/block\n");
        assert!(["n1,n3", "n2,n4"].contains(&&*nodes_of_job(&cluster, "-N2 --gres=gpu:2")));
        assert_eq!(nodes_of_job(&cluster, "-N4"), "n1,n2,n3,n4");
    }

    lanemap(&cluster, "unmatched slurm").exits(0).says("0 of 4");
    coordinator.post("/v1/remove", &serde_json::json!({"nodes": ["n2", "n3"]}));
    report(&coordinator, "N3.example", "pcie-2");
    lanemap(&cluster, "unmatched slurm").exits(1).says("n2 no agent has this name").says("--name n3").says("2 of 4");
}
