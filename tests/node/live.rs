//! This machine, whatever it has. No test here needs a GPU.

use std::fs::File;
use std::process::Stdio;

use lanemap_testkit::fleet::{eventually, until};
use lanemap_testkit::map::Node;
use lanemap_testkit::{Run, Sandbox, binary, items, memory};
use rustix::process::{Pid, Signal, kill_process};

fn without_gpus(sandbox: &Sandbox, arguments: &str) -> std::process::Command {
    let mut command = sandbox.command(arguments);
    command.env("CUDA_VISIBLE_DEVICES", "");
    command
}

#[test]
fn without_a_gpu_the_host_is_still_mapped() {
    let sandbox = Sandbox::default();
    let node = Node::from(Run::of(&mut without_gpus(&sandbox, "map --json")).exits(0).json());
    assert_eq!(node.0["origin"], "measured");
    assert_ne!(node.0["numa_nodes"][0]["cpus"], "");
    let copies = node.transfers(&[("engine", "cpu")]);
    assert!(!copies.is_empty() && copies.iter().all(|copy| copy["verified"] == true));
    if node.states().is_empty() {
        sandbox.run("map").exits(0).says("no GPU was found");
        sandbox.run("bench").exits(3).says("no GPU");
    }
}

#[test]
fn a_cpu_binding_is_recorded() {
    let sandbox = Sandbox::default();
    let allowed = lanemap_agent::bind::allowed_cpus().unwrap();
    let cpu = allowed.iter().last().unwrap().to_string();
    let run = Run::of(sandbox.program("taskset").args(["--cpu-list", &cpu]).arg(binary()).args(["devices", "--json"]));
    let node = Node::from(run.exits(0).json());
    assert!(node.0["allowed_cpus"] == *cpu || node.0["numa_nodes"][0]["cpus"] == *cpu, "{}", node.0);
}

#[test]
fn cpus_copy_odd_sizes_and_a_size_that_does_not_fit_is_refused() {
    let sandbox = Sandbox::default();
    let answer = sandbox.json("bench --do numa0-numa0:1 --do numa0-numa0:5000003 --samples 2");
    assert_eq!(items(&answer["transfers"]).iter().filter(|transfer| transfer["verified"] == true).count(), 2);
    sandbox.run("bench --do numa0-numa0:900TiB").exits(2).says("do not fit");
    sandbox.run("bench --do numa999-numa0").exits(2).says("numa999 has no memory for this process");
}

#[test]
fn a_second_lanemap_waits_for_the_first() {
    let sandbox = Sandbox::default();
    let lock = File::create(sandbox.path("lanemap-probe.lock")).unwrap();
    lock.lock().unwrap();
    sandbox.run("map --deadline 200ms").exits(3).says("another Lanemap is measuring this machine");
    sandbox.run("devices").exits(0);
}

fn endless_bench(sandbox: &Sandbox, more: &str) -> (std::process::Child, Pid) {
    let mut command = sandbox.command(&format!("bench --do numa0-numa0:8MiB --samples 65535 {more}"));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let worker =
        eventually("the worker starts", || memory::family(child.id()).into_iter().find(|pid| *pid != child.id()));
    (child, Pid::from_raw(worker as i32).unwrap())
}

fn is_gone(pid: Pid) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "))
}

#[test]
fn ctrl_c_ends_the_command_and_its_worker() {
    let sandbox = Sandbox::default();
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let (child, worker) = endless_bench(&sandbox, "");
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(Run::from(child.wait_with_output().unwrap()).code, code);
        until("the worker is gone", || is_gone(worker));
    }
}

#[test]
fn a_stuck_worker_is_replaced_and_the_deadline_holds() {
    let sandbox = Sandbox::default();
    let (child, worker) = endless_bench(&sandbox, "--deadline 10s --json");
    // A worker that is still discovering gets longer than this test's deadline.
    let has_buffers =
        || std::fs::read_to_string(format!("/proc/{worker}/smaps")).is_ok_and(|areas| areas.contains(" dc "));
    until("the worker is copying", has_buffers);
    kill_process(worker, Signal::STOP).unwrap();
    let answer = Run::from(child.wait_with_output().unwrap()).exits(0).says("reached its deadline").json();
    assert_eq!(answer["transfers"][0]["verified"], true);
    assert!(is_gone(worker));
}
