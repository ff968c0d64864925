//! GPUs and their links to the host.

use super::*;
use lanemap_model::infer::{Inferred, Locality};

fn h100(gpus: u16) -> Rig {
    Rig::new("NVIDIA H100 PCIe", gpus).pcie(5).host(|_, _, engine| if engine == Engine::Copy { 55.0 } else { 51.0 })
}

#[test]
fn a_noisy_shared_host_passes() {
    let noisy = h100(1).host(|_, _, _| 40.0).samples(copy("gpu0-numa0"), &[27.0, 48.0, 27.5, 33.0, 29.0]);
    noisy.passes();
}

#[test]
fn kernels_that_are_slower_one_way_on_every_gpu_pass() {
    h100(8)
        .host(|_, way, engine| if (way, engine) == (Direction::ToGpu, Engine::Kernel) { 35.0 } else { 53.0 })
        .passes();
}

#[test]
fn one_gpu_faster_than_its_siblings_is_no_fault() {
    for gpus in [3, 4, 8] {
        Rig::new("any", gpus).host(|gpu, _, _| if gpu == 1 { 52.0 } else { 25.0 }).passes();
    }
}

#[test]
fn one_low_sample_is_measured_again_and_never_fails() {
    let rig = h100(4).samples(copy("numa0-gpu2"), &[20.0]);
    assert_eq!(rig.verdict().status, Status::Warn);
    assert!(doubts(&rig.0, &Thresholds::default()).contains(&copy("numa0-gpu2")));
    let repeated = rig.samples(copy("numa0-gpu2"), &[20.0, 54.0, 55.0, 55.0]);
    repeated.passes();
    assert_eq!(doubts(&repeated.0, &Thresholds::default()), []);
}

#[test]
fn two_samples_are_enough_only_if_they_agree() {
    let flow = copy("numa0-gpu2");
    let doubted = |samples: &[f64]| doubts(&h100(4).samples(flow, samples).0, &Thresholds::default()).contains(&flow);
    assert!(!doubted(&[55.0, 55.2]) && doubted(&[53.0, 55.0]) && doubted(&[20.0, 20.0]));
    let status = |samples: &[f64]| h100(4).samples(flow, samples).verdict().status;
    assert_eq!([status(&[20.0, 20.1]), status(&[18.0, 20.0])], [Status::Fail, Status::Warn]);
}

#[test]
fn scattered_low_samples_are_inconclusive() {
    let rig = h100(2).samples(copy("numa0-gpu1"), &[8.0, 11.0, 26.0, 9.0, 14.0]);
    assert_eq!((rig.verdict().status, rig.found()), (Status::Inconclusive, vec!["info busy gpu1".to_owned()]));
}

#[test]
fn a_busy_gpu_is_inconclusive_whatever_it_measured() {
    let rig = h100(2).host(|gpu, _, _| if gpu == 1 { 9.0 } else { 55.0 }).with(|it| it.gpus[1].state = GpuState::Busy);
    assert_eq!(rig.verdict().status, Status::Inconclusive);
    assert!(rig.untested().contains("copies of gpu1: in use"));
}

#[test]
fn fifty_five_percent_of_the_siblings_fails_and_more_warns() {
    let at = |gbps| Rig::new("any", 4).host(move |gpu, _, _| if gpu == 3 { gbps } else { 20.0 });
    assert_eq!(at(11.0).found(), ["fail slow_link gpu3 host link"]);
    assert_eq!(at(11.1).found(), ["warn slow_link gpu3 host link"]);
    at(15.0).passes();
    let finding = at(11.0).first();
    assert_eq!((finding.measured_gbps, finding.expected_gbps), (Some(Bandwidth(11.0)), Some(Bandwidth(20.0))));
    assert!(finding.rate_only && finding.fitness() == Fitness::Suspect);
}

#[test]
fn a_lone_gpu_fails_only_against_a_link_read_under_load() {
    let slow = h100(1).host(|_, _, _| 24.0);
    assert_eq!(slow.found(), ["fail slow_link gpu0 host link"]);
    assert_eq!(slow.each_gpu(|gpu| gpu.pcie.under_load = false).found(), ["warn slow_link gpu0 host link"]);
}

#[test]
fn x8_in_an_x16_slot_is_one_failure() {
    let rig = h100(4)
        .host(|gpu, _, _| if gpu == 2 { 28.0 } else { 55.0 })
        .peers(|a, b| if a == 2 || b == 2 { 24.0 } else { 50.0 });
    let rig = rig
        .with(|it| it.gpus[2].pcie = PcieLink { current: Pcie::new(5, 8), new_replays: Some(90), ..it.gpus[2].pcie });
    assert_eq!(rig.found(), ["fail link_training gpu2 host link"]);
    assert!(rig.first().fitness() == Fitness::Slow && rig.first().cause().contains("90 packets"));
}

#[test]
fn fewer_lanes_by_design_do_not_fail() {
    let cloud = |slot| {
        let rig = Rig::new("Tesla T4", 4).pcie(3).host(|_, _, _| 6.3).with(|it| it.virtual_machine = Some(true));
        rig.each_gpu(move |gpu| (gpu.pcie.current, gpu.pcie.slot) = (Pcie::new(3, 8), slot))
    };
    cloud(Pcie::new(3, 8)).passes();
    cloud(Pcie::default()).passes();
    assert_eq!(cloud(Pcie::new(3, 16)).verdict().status, Status::Warn);

    let one_narrow_slot = h100(4).host(|gpu, _, _| if gpu == 0 { 27.0 } else { 55.0 });
    one_narrow_slot.with(|it| [it.gpus[0].pcie.current, it.gpus[0].pcie.slot] = [Pcie::new(5, 8); 2]).passes();
}

#[test]
fn a_link_caught_resting_or_unknown_is_no_fault() {
    h100(2).with(|it| it.gpus[0].pcie.current = Pcie::new(1, 16)).passes();
    h100(2).each_gpu(|gpu| gpu.pcie = PcieLink { under_load: true, ..PcieLink::default() }).passes();
}

#[test]
fn replays_on_a_fast_link_warn() {
    assert_eq!(h100(2).with(|it| it.gpus[1].pcie.new_replays = Some(9)).found(), ["warn replays gpu1 host link"]);
    h100(2).with(|it| it.gpus[1].pcie.replays = Some(5000)).passes();
}

#[test]
fn a_slow_copy_engine_is_one_finding_even_where_only_one_gpu_has_link_facts() {
    let twins = |slow: u16| {
        let cut = move |is_hit: bool, gbps: f64| if is_hit { gbps / 4.0 } else { gbps };
        let rig = Rig::new("NVIDIA H100 80GB HBM3", 4).pcie(5).nvlinks(0, LinkEnd::Fabric, 18);
        let rig = rig.each_gpu(|gpu| gpu.pcie = if gpu.index.0 == 0 { gpu.pcie } else { PcieLink::default() });
        let rig = rig
            .host(|gpu, _, engine| cut(gpu == slow && engine == Engine::Copy, 40.0))
            .peers(|a, _| cut(a == slow, 1400.0));
        let rig = (0..4).fold(rig, |rig, gpu| rig.samples(write(gpu, gpu), &[cut(gpu == slow, 1490.0); 5]));
        rig.together(Purpose::PeerFlows, &[(write(0, 1), 650.0), (write(2, 3), cut(slow == 2, 650.0))])
    };
    twins(9).passes();
    assert_eq!(twins(2).found(), ["fail slow_engine gpu2"]);
    assert_eq!(twins(0).found(), ["fail slow_engine gpu0"]);
}

#[test]
fn a_slow_uplink_is_blamed_unless_its_gpus_add_up() {
    let rig = Rig::new("any", 8).pcie(4).switches().host(|gpu, _, _| if gpu / 2 == 1 { 12.0 } else { 25.0 });
    let together =
        |gbps| rig.clone().together(Purpose::Sharing, &[(copy("numa0-gpu2"), gbps), (copy("numa0-gpu3"), gbps)]);
    assert_eq!(together(6.0).found(), ["fail slow_uplink switch1 uplink"]);
    assert_eq!(together(6.0).first().gpus, [GpuIndex(2), GpuIndex(3)]);
    assert_eq!(together(12.0).found(), ["fail slow_link gpu2 host link", "fail slow_link gpu3 host link"]);
}

#[test]
fn a_fault_that_every_gpu_shares_is_one_finding() {
    let rig = h100(8).host(|_, _, _| 13.0);
    assert_eq!(rig.found(), ["fail slow_link node"]);
    assert_eq!(rig.with(|it| it.virtual_machine = Some(true)).found(), ["warn slow_link node"]);
}

#[test]
fn a_probe_confined_to_far_memory_does_not_fail() {
    let rig = h100(3)
        .host(|gpu, _, _| if gpu == 2 { 22.0 } else { 55.0 })
        .each_gpu(|gpu| gpu.numa = vec![NumaId(gpu.index.0 / 2)]);
    let rig = rig.with(|it| it.numa_nodes.push(NumaNode { id: NumaId(1), ..NumaNode::default() }));
    assert_eq!(rig.verdict().status, Status::Warn);
}

#[test]
fn a_lopsided_duplex_is_told_with_both_rates_and_the_clock() {
    let rig =
        Rig::new("any", 1).pcie(4).host(|_, _, _| 25.0).figure(copy("numa0-gpu0"), Load::Duplex, rate(&[11.0; 3]));
    let rig = rig.figure(copy("gpu0-numa0"), Load::Duplex, rate(&[25.0; 3]));
    let rig = rig.each_gpu(|gpu| (gpu.loaded_memory_clock_mhz, gpu.memory_clock_mhz) = (Some(810), Some(9501)));
    let finding = rig.first();
    assert_eq!(rig.verdict().status, Status::Pass);
    assert!(finding.message().contains("11.0 GB/s in duplex, while the other direction carries 25.0"), "{finding:?}");
    assert!(finding.cause().contains("810 MHz"));
}

#[test]
fn a_third_of_the_rate_under_full_load_passes() {
    h100(8).figure(copy("numa0-gpu0"), Load::AllGpusDuplex, rate(&[18.0; 3])).passes();
}

#[test]
fn a_gpu_that_the_driver_lacks_fails_under_a_name_that_outlasts_its_index() {
    let lose = |rig: Rig, at: usize| {
        rig.with(|it| (it.gpus[at].state, it.gpus[at].pci) = (GpuState::Missing, "0000:c1:00.0".parse().ok())).first()
    };
    let (of_eight, of_seven) = (lose(h100(8), 7), lose(h100(7), 6));
    assert_eq!((of_eight.severity, &of_eight.gpus[..]), (Severity::Fail, &[GpuIndex(7)][..]));
    assert_eq!(of_eight.id, of_seven.id);
}

#[test]
fn a_declared_numa_node_is_doubted_only_if_another_measures_nearer() {
    let rig = h100(1).each_gpu(|gpu| gpu.numa = vec![NumaId(0)]);
    let rig = rig.with(|it| it.numa_nodes.push(NumaNode { id: NumaId(1), ..NumaNode::default() }));
    let rules = |locality| {
        let inferred = Inferred { localities: vec![locality], ..Inferred::default() };
        judge(
            &NodeMap { graph: graph::Graph::new(&rig.0, &inferred), report: rig.0.clone(), inferred },
            &Thresholds::default(),
        )
        .findings
        .iter()
        .map(|it| (it.severity, it.rule))
        .collect_vec()
    };
    assert_eq!(rules(Locality::Nearest(vec![NumaId(1)])), [(Severity::Warn, Rule::WrongNuma)]);
    assert_eq!(rules(Locality::Nearest(vec![NumaId(0), NumaId(1)])), []);
    assert_eq!(rules(Locality::NoPreference), []);
}

#[test]
fn a_machine_that_was_only_described_is_inconclusive() {
    let rig = Rig::new("any", 2).pcie(4);
    assert_eq!(rig.verdict().status, Status::Inconclusive);
    assert!(rig.untested().contains("rates and data integrity: not measured"));
}

#[test]
fn a_contended_figure_is_never_judged() {
    let mut rig =
        h100(4).host(|gpu, _, _| if gpu == 3 { 20.0 } else { 55.0 }).with(|it| it.gpus[3].state = GpuState::Busy);
    rig.0.mark_contention();
    rig.with(|it| it.gpus[3].state = GpuState::Ok).passes();
}
