//! Times every query about one node, as a whole command and as an HTTP request, on small and large machines.
//!
//! The maps are simulated. It exits 1 if a query's median passes the target.

use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use lanemap_testkit::Sandbox;
use lanemap_testkit::fleet::Coordinator;

const TARGET: Duration = Duration::from_millis(50);
const RUNS: usize = 5;
const MACHINES: [&str; 5] = ["mixed-3", "cube-mesh-8", "random --seed 77", "pcie-16", "nvswitch-16"];

const COMMANDS: [&str; 17] = [
    "map",
    "map --json",
    "devices",
    "check",
    "affinity",
    "split 1000000007",
    "split 1000000007 --by throughput --bytes-per-item 4096 --operations-per-item 1e6",
    "predict numa0-gpu0 numa0-gpu1 gpu1-gpu0",
    "place --count HALF",
    "place --count HALF --pattern all-to-all",
    "place --count HALF --pattern host",
    "place --count HALF --pattern pipeline",
    "export svg",
    "export html",
    "export csv",
    "export nccl",
    "export slurm-gres --slurm-version 22.05",
];
const FLEET_COMMANDS: [&str; 2] = ["nodes --node NODE", "history NODE"];
const PATHS: [&str; 7] = [
    "/v1/map?nodes=NODE",
    "/v1/check?nodes=NODE",
    "/v1/affinity?nodes=NODE",
    "/v1/place?nodes=NODE&count=HALF",
    "/v1/history?node=NODE",
    "/nodes/NODE",
    "/metrics",
];

struct Machine {
    name: String,
    gpus: usize,
}

impl Machine {
    fn fill(&self, template: &str) -> String {
        template.replace("NODE", &self.name).replace("HALF", &self.gpus.div_ceil(2).to_string())
    }
}

fn median(mut query: impl FnMut()) -> Duration {
    let mut times = [(); RUNS].map(|()| {
        let start = Instant::now();
        query();
        start.elapsed()
    });
    times.sort();
    times[RUNS / 2]
}

fn main() -> ExitCode {
    let sandbox = Sandbox::default();
    let coordinator = Coordinator::start(&sandbox, "--stale-after 1h");
    let machines = MACHINES.map(|machine| {
        let name = machine.split(' ').next().unwrap_or_default().to_owned();
        let saved = sandbox.run(&format!("map --simulate {machine} --json")).exits(0);
        sandbox.write(&name, &saved.stdout);
        coordinator.run(&format!("agent --once --name {name} --simulate {machine}")).exits(0);
        Machine { name, gpus: lanemap_testkit::items(&saved.json()["nodes"][0]["gpus"]).len() }
    });
    let run = |arguments: String| {
        let status = sandbox.command(&arguments).stdout(Stdio::null()).stderr(Stdio::null()).status();
        assert!(status.is_ok_and(|status| status.success()), "lanemap {arguments}");
    };

    let mut slowest = Duration::ZERO;
    let mut row = |label: &str, query: &dyn Fn(&Machine)| {
        let times = machines.iter().map(|machine| median(|| query(machine)));
        let cells: String = times
            .inspect(|time| slowest = slowest.max(*time))
            .map(|time| format!("{:>13.1}", time.as_secs_f64() * 1e3))
            .collect();
        println!("{label:<44.44}{cells}");
    };
    let names: String = machines.iter().map(|machine| format!("{:>13}", machine.name)).collect();
    println!("{:<44}{names}\nFrom a saved map:", format!("Milliseconds, the median of {RUNS}"));
    for command in COMMANDS {
        row(command, &|machine| run(machine.fill(&format!("{command} --from NODE"))));
    }
    println!("From a coordinator, over gRPC:");
    for command in
        COMMANDS.map(|command| format!("{command} --node NODE")).into_iter().chain(FLEET_COMMANDS.map(String::from))
    {
        row(&command, &|machine| run(machine.fill(&format!("{command} --coordinator {}", coordinator.url))));
    }
    println!("Over HTTP:");
    for path in PATHS {
        row(path, &|machine| assert_eq!(coordinator.get(&machine.fill(path)).0, 200, "{path}"));
    }
    println!("The slowest took {slowest:.1?}; the target is {TARGET:?}.");
    ExitCode::from(u8::from(slowest > TARGET))
}
