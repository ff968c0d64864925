//! A command's connection to its coordinators.

use lanemap_testkit::fleet::{Coordinator, Signal};
use lanemap_testkit::{Run, Sandbox};

use crate::support::{dead_end, once, read, secure, with_credentials};

#[test]
fn a_call_passes_over_coordinators_that_are_gone_or_frozen() {
    let sandbox = Sandbox::default();
    let [frozen, live] = ["a", "b"].map(|store| Coordinator::start(&sandbox, &format!("--store {store}.db")));
    once(&live, "--name n1").exits(0);
    frozen.process.signal(Signal::STOP);
    let urls = format!("{}, {},{}", dead_end(), frozen.url, live.address());
    Run::of(sandbox.command("nodes").env("LANEMAP_COORDINATOR", urls)).exits(0).says("n1");
}

#[test]
fn when_none_answers_each_is_named_with_its_reason() {
    let (one, other) = (dead_end(), dead_end());
    let run = Sandbox::default().run(&format!("nodes --coordinator {one} --coordinator {other}")).exits(3);
    run.says("cannot reach any coordinator").says(&format!("http://{one}:")).says(&format!("http://{other}:"));
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let sandbox = Sandbox::default();
    let mut command = sandbox.command("devices --simulate mixed-3");
    Run::of(command.env("LANEMAP_COORDINATOR", "").env("LANEMAP_CREDENTIALS", "").env("LANEMAP_TOKEN", "")).exits(0);
}

#[test]
fn a_mix_up_over_tls_says_what_to_do() {
    let sandbox = with_credentials();
    let (tls, plain) = (secure(&sandbox, ""), Coordinator::start(&sandbox, "--store plain.db"));
    let nodes = |address: &str, more: &str| sandbox.run(&format!("nodes --coordinator {address} {more}"));
    nodes(&tls.url, "").exits(2).says("needs credentials");
    nodes(tls.address(), "").exits(3).says("use https:// and --credentials");
    nodes(tls.address(), "--credentials fleet/reader.token").exits(0);
    nodes(plain.address(), "--credentials fleet/reader.token").exits(3).says("try http://");
    nodes(&plain.url, "--credentials fleet/reader.token").exits(0);
    Run::of(tls.command("nodes").env("LANEMAP_TOKEN", read(&sandbox, "fleet/reader.token"))).exits(0);
}

#[test]
fn another_fleets_coordinator_is_not_trusted_even_on_first_contact() {
    let sandbox = with_credentials();
    let coordinator = secure(&sandbox, "");
    sandbox.run("credentials create other").exits(0);
    let complaint = "its certificate is not from the authority that issued these credentials";
    coordinator.run("nodes --credentials other/operator.token").exits(3).says(complaint);
    crate::support::agent(&coordinator, "--credentials other/join.token").says(complaint);
}
