//! `lanemap bench` on simulated machines.

use itertools::Itertools;
use lanemap_testkit::{Sandbox, assert_near, items, number};
use serde_json::Value;

fn bench(arguments: &str) -> Value {
    Sandbox::default().json(&format!("bench --simulate pcie-8 {arguments}"))
}

fn routes(answer: &Value) -> String {
    items(&answer["transfers"]).iter().map(|t| format!("{}-{}", t["from"], t["to"]).replace('"', "")).join(" ")
}

#[test]
fn with_no_spec_every_gpu_copies_there_and_back() {
    let answer = bench("");
    assert_eq!(items(&answer["transfers"]).len(), 16);
    assert!(
        routes(&answer).starts_with("numa0-gpu0 gpu0-numa0 ") && routes(&answer).ends_with("numa1-gpu7 gpu7-numa1")
    );
    assert!(items(&answer["transfers"]).iter().all(|t| t["bytes"] == 32 << 20 && t["verified"] == true));
}

#[test]
fn every_spelling_of_the_option_adds_a_transfer() {
    let answer = bench("--do=0:reverse --transfer 1,dtoh,numa1 --run=gpu0-gpu1:READ -t numa1-gpu3:kernel:0x100000");
    assert_eq!(routes(&answer), "gpu0-numa0 numa0-gpu0 gpu1-numa1 gpu0-gpu1 numa1-gpu3");
    let transfers = items(&answer["transfers"]);
    assert!(
        transfers[3]["initiator"] == "destination"
            && transfers[4]["engine"] == "kernel"
            && transfers[4]["bytes"] == 1 << 20
    );
}

#[test]
fn the_total_is_all_bytes_over_their_common_span() {
    let total = |arguments| number(&bench(arguments)["total_gbps"]);
    assert_near(total("--do=0:HtoD --do=0:HtoD"), 25.0, 0.03);
    assert_near(total("--do=0:HtoD --do=1:HtoD"), 25.0, 0.03);
    assert_near(total("--do=0:HtoD --do=2:HtoD"), 50.0, 0.03);
    assert!(total("--do=0") > 1.5 * total("--do=0 -s per-device"));
    assert_near(total("--do=0:HtoD --do=2:HtoD --streams=single"), 25.0, 0.03);
}

#[test]
fn copies_that_take_turns_each_get_their_share_and_others_their_own_rate() {
    let rates =
        |arguments| items(&bench(arguments)["transfers"]).iter().map(|t| number(&t["gbps"]).round()).collect_vec();
    assert_eq!(rates("-t 0:HtoD -t 0:HtoD -t 0:HtoD"), [8.0; 3]);
    assert_eq!(rates("-t 0:HtoD -t 2:HtoD --fault gpu2:narrow"), [25.0, 6.0]);
    assert_eq!(rates("-t 0:HtoD -t 1:HtoD -t 2:HtoD")[2], 25.0);
}

#[test]
fn streams_decide_what_waits_for_what() {
    let streams = |mode| {
        let answer = bench(&format!("-t 0:HtoD -t 2:HtoD -t 0:DtoH --streams={mode}"));
        items(&answer["transfers"]).iter().map(|t| &t["stream"]).join(" ")
    };
    assert_eq!([streams("per-transfer"), streams("per-gpu"), streams("only-one")], ["0 1 2", "0 0 1", "0 0 0"]);
    for (before, after) in items(&bench("--streams=only-one")["transfers"]).iter().tuple_windows() {
        assert!(number(&after["start_ns"]) >= (number(&before["start_ns"]) + number(&before["ns"])) * 0.999);
    }
}

#[test]
fn sampling_and_verification_are_the_users_choice() {
    let (median, mean) =
        (bench("-t 0:HtoD --noise 0.2 --samples 99"), bench("-t 0:HtoD --noise 0.2 --samples 99 --mean"));
    assert!(median["samples"] == 99 && number(&mean["total_gbps"]) < number(&median["total_gbps"]));
    assert_eq!(bench("-t 0 --skip-verification")["transfers"][0]["verified"], false);
}

#[test]
fn a_sweep_fits_and_plots_the_curve() {
    let sweep = &bench("--do gpu0-gpu1 --sweep")["sweeps"][0];
    let points = items(&sweep["points"]);
    assert!(points.len() == 20 && points[0]["bytes"] == 1024 && points[19]["bytes"] == 512 << 20);
    assert!(points[0]["cached"] == true && points[19]["cached"] == false);
    assert_near(number(&sweep["peak_gbps"]), 25.0, 0.03);
    assert!(number(&sweep["startup_ns"]) > 0.0 && number(&sweep["half_peak_bytes"]) > 1024.0);
    Sandbox::default()
        .run("bench --simulate pcie-8 -t 0:HtoD --sweep")
        .says("████")
        .says("half of peak at")
        .says("fits in a cache");
}

#[test]
fn mistakes_and_faults_get_a_message_and_an_exit_code() {
    let run = |arguments| Sandbox::default().run(&format!("bench --simulate pcie-8 {arguments}"));
    run("--do 0:quickly").exits(2).says("unknown word \"quickly\"; the known ones are HtoD, DtoH, both, reverse");
    run("--sweep --do 0:4GiB").exits(2).says("from 1 KiB to 512 MiB");
    run("--do 9").exits(2).says("gpu0 to gpu7");
    run("--do 0:100GiB").exits(2).says("do not fit");
    run("--do 0:kernel:pageable").exits(2).says("cannot reach pageable memory");
    run("--do numa0-gpu1:DtoH").exits(2).says("runs another way");
    run("--do 1 --fault gpu1:corrupt").exits(1).says("wrong data");
    run("--do 1 --fault gpu1:hang").exits(3).says("timed out");
    run("--do 1 --fault gpu1:busy").exits(3).says("gpu1 cannot be measured");
    run("--do gpu0-gpu1 --fault gpu1:nopeer").exits(0).says("through the host");
    run("--list").exits(0).says("gpu7");
}
