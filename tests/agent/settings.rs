//! Flags, the environment and the settings file.

use lanemap_testkit::fleet::Coordinator;
use lanemap_testkit::{Run, Sandbox};

#[test]
fn flags_come_before_the_environment_and_that_before_the_file() {
    let sandbox = Sandbox::default();
    let coordinator = Coordinator::start(&sandbox, "");
    std::fs::create_dir(sandbox.path("etc")).unwrap();
    let settings = format!(
        "\u{feff}coordinator = [\"{}\"]\r\nname = 'filed'\r\nonce = true\r\nsimulate = 'mixed-3'\r\n\
         state_dir = 'state'\r\nspool-limit = 65536\r\n[label]\r\nrack = 7\r\n",
        coordinator.url
    );
    sandbox.write("etc/agent.toml", settings);
    sandbox.run("agent --config etc/agent.toml").exits(0);
    let with_environment = |arguments| {
        Run::of(sandbox.command(arguments).env("LANEMAP_NAME", "set").env("LANEMAP_AGENT_CONFIG", "etc/agent.toml"))
    };
    with_environment("agent").exits(0);
    with_environment("agent --name flagged").exits(0);
    for name in ["filed", "set", "flagged"] {
        assert_eq!(coordinator.node(name).unwrap()["labels"]["rack"], "7");
        assert!(sandbox.path(&format!("etc/state/{name}+simulated")).exists());
    }
}

#[test]
fn a_bad_setting_is_named() {
    let sandbox = Sandbox::default();
    for (text, complaint) in [
        ("probe_intervall = '1h'", "there is no setting \"probe_intervall\""),
        ("probe_interval = 5", "--probe-interval"),
        ("scheduler = 'pbs'", "auto, slurm, kubernetes or none"),
        ("once = true\nname = hunter2", "agent.toml: line 2"),
    ] {
        sandbox.write("agent.toml", text);
        let run = sandbox.run("agent --simulate mixed-3 --config agent.toml").exits(2).says(complaint);
        assert!(!run.stderr.contains("hunter2"));
    }
    for (arguments, complaint) in [
        ("", "no coordinator is named"),
        ("--config absent.toml", "absent.toml"),
        ("--label rack", "KEY=VALUE"),
        ("--name ../n1", "not a node name"),
        ("--probe-interval 0s", "from 100ms"),
        ("--coordinator ftp://localhost", "not a coordinator's address"),
    ] {
        sandbox.run(&format!("agent --simulate mixed-3 {arguments}")).exits(2).says(complaint);
    }
}
