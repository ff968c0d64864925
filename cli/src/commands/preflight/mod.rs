//! `lanemap preflight`.

mod answer;
mod gpus;
mod text;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use answer::Answer;
use itertools::Itertools;
use lanemap_agent::preflight::{self, Job, Measurement, NodeSettings, Rendezvous, SECRET_VARIABLE, Settings};
use lanemap_agent::probe::{Level, Options};
use lanemap_formats::saved::{Saved, SavedNode};
use lanemap_health::{Status, Thresholds};
use lanemap_model::NodeName;
use lanemap_model::network::{Declared, Network, Plan};
use tokio::runtime::Builder;

use crate::failure::{Failure, Result};
use crate::network_args::NetworkArgs;
use crate::output::Format;
use crate::runtime;
use crate::source::{self, SimulateArgs, ThresholdArgs};

/// No job is held up longer for a check.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// This node's name [default: Slurm's name for it, else the host name]
    #[arg(long)]
    name: Option<NodeName>,
    /// Save the map of the nodes and their network, for --from
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Write the nodes that remain in their best order, one to a line, for mpirun --hostfile or SLURM_HOSTFILE
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,
    /// How closely each node's GPUs are measured, as for `lanemap map`
    #[arg(long, value_name = "quick|standard|full", default_value = "quick", value_parser = crate::config::keyword::<Level>)]
    level: Level,
    /// A node that has not measured its own GPUs after this long counts as hung
    #[arg(long, value_name = "TIME", default_value = "3m", value_parser = parse_wait)]
    gpu_deadline: Duration,
    /// What the network should be: a Slurm topology.conf, or the output of ibnetdiscover
    #[arg(long, value_name = "FILE")]
    network: Option<PathBuf>,
    #[command(flatten)]
    thresholds: ThresholdArgs,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    meeting: MeetingArgs,
    #[command(flatten)]
    ports: NetworkArgs,
    #[command(flatten)]
    simulation: SimulateArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "How the copies meet")]
struct MeetingArgs {
    /// A folder that all nodes share, and that only you can use. Without one, give all copies a random LANEMAP_SECRET
    #[arg(long, value_name = "DIR", env = "LANEMAP_RENDEZVOUS")]
    rendezvous: Option<PathBuf>,
    /// With LANEMAP_SECRET, any one node of the job [default: Slurm's nodes, MASTER_ADDR, or where mpirun runs]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    /// The port on which the copies listen for each other [default: a free one; with LANEMAP_SECRET, one from 20000 to 29001]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// How long to wait for the other copies to start
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = parse_wait)]
    wait: Duration,
}

fn parse_wait(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if time.is_zero() || time > LONGEST_WAIT {
        Err("give a time over zero, and of a day at most".into())
    } else {
        Ok(time)
    }
}

impl MeetingArgs {
    fn rendezvous(&self) -> Result<Rendezvous> {
        match (&self.rendezvous, std::env::var_os(SECRET_VARIABLE)) {
            (Some(folder), _) => Ok(Rendezvous::Folder(folder.clone())),
            (None, Some(secret)) => {
                // One that was read from a file may end in a newline on some nodes only.
                Ok(Rendezvous::Secret {
                    secret: secret.as_bytes().trim_ascii().to_vec(),
                    address: self.address.clone(),
                })
            }
            (None, None) => Err(Failure::usage(format!(
                "the copies need a way to trust each other: name a folder that the nodes share with --rendezvous, or \
                 give them all one secret, as with `export {SECRET_VARIABLE}=$(openssl rand -hex 16)`"
            ))),
        }
    }
}

impl Args {
    pub fn run(self) -> Result {
        let thresholds = self.thresholds.read()?;
        let file = self.network.as_deref().map(source::network).transpose()?.unwrap_or_default();
        let settings = Settings {
            job: Job::from_environment().map_err(Failure::usage)?,
            rendezvous: self.meeting.rendezvous()?,
            port: self.meeting.port,
            wait: self.meeting.wait,
            gpu_deadline: self.gpu_deadline,
            declared: Declared::new(&file, []),
            plan: Plan { gpu_memory: !self.simulation.is_given(), ..Plan::default() },
        };
        let node = NodeSettings {
            name: self.name.clone().unwrap_or_else(|| NodeName::resembling(&lanemap_agent::launch::node_name())),
            target: self.simulation.target()?,
            probe: Options { level: self.level, ..Options::default() },
            thresholds: thresholds.clone(),
            ports: self.ports.ports(),
            wire: self.ports.wire(),
        };
        runtime::log_to_stderr()?;

        // The one worker keeps up the heartbeats while this thread plans and judges.
        let mut threads = Builder::new_multi_thread();
        threads.worker_threads(1);
        runtime::serve(threads, async |stop| {
            let answer = async |measured| {
                self.answer(&settings.job, measured, thresholds, file).await.err().map_or(0, Failure::print)
            };
            match preflight::run(&settings, node, stop, answer).await {
                Ok(0) => Ok(()),
                Ok(code) => Err(Failure::silent(code)),
                Err(error) => Err(Failure::with_code(error.exit_code(), error)),
            }
        })
    }

    async fn answer(&self, job: &Job, measured: Measurement, thresholds: Thresholds, file: Network) -> Result {
        let answer = Answer::new(job, &measured, thresholds, &file).await?;
        let nodes = measured.nodes.iter().map(|node| SavedNode { report: &node.report, derived: () });
        let map = || serde_json::to_string(&Saved::new(nodes).with_network(Some(measured.network.clone())));
        let written = [
            write(self.save.as_deref(), || Ok(map()?)),
            write(self.hostfile.as_deref(), || Ok(answer.order.iter().map(|node| format!("{node}\n")).join(""))),
        ];
        self.format.print(&answer, text::render)?;
        let unwritten = written.into_iter().filter_map(Result::err).map(Failure::print).max();
        match unwritten {
            _ if answer.status() == Status::Fail => Err(Failure::FOUND),
            Some(code) => Err(Failure::silent(code)),
            None => Ok(()),
        }
    }
}

fn write(path: Option<&Path>, contents: impl FnOnce() -> std::io::Result<String>) -> Result {
    let Some(path) = path else { return Ok(()) };
    let written = contents().and_then(|contents| std::fs::write(path, contents));
    written.map_err(|error| Failure::unavailable(format!("cannot write {}: {error}", path.display())))
}
