//! `lanemap coordinator` on a free port.

use std::process::Command;

use lanemap_proto::Connection;
use lanemap_proto::connect::Remote;
use serde_json::Value;

use super::{Daemon, Signal};
use crate::{Run, Sandbox, items};

pub struct Coordinator<'a> {
    pub process: Daemon,
    /// Such as `http://127.0.0.1:40123`.
    pub url: String,
    sandbox: &'a Sandbox,
    arguments: String,
}

impl<'a> Coordinator<'a> {
    /// It takes simulated reports and, without a `--store`, keeps them in the sandbox.
    pub fn start(sandbox: &'a Sandbox, arguments: &str) -> Self {
        let arguments = format!("coordinator --allow-simulated {arguments}");
        let started = Self::of(sandbox, sandbox.command(&arguments).args(["--listen", "127.0.0.1:0"]));
        Self { arguments, ..started }
    }

    /// From a command that gives every argument itself. It cannot be restarted.
    pub fn of(sandbox: &'a Sandbox, command: &mut Command) -> Self {
        let mut process = Daemon::start(command);
        let url = process.says("listening on ");
        Self { process, url, sandbox, arguments: String::new() }
    }

    /// Such as `127.0.0.1:40123`.
    pub fn address(&self) -> &str {
        self.url.split_once("://").expect("a URL").1
    }

    /// Kills it if it still runs, and starts another on the same port and store.
    pub fn restart(&mut self) {
        if self.process.is_running() {
            self.process.stop(Signal::KILL);
        }
        // Another test's outgoing connection can hold the port for a moment.
        self.process = super::eventually("the port to be free", || {
            let mut process = Daemon::start(self.sandbox.command(&self.arguments).args(["--listen", self.address()]));
            let is_taken = process.says("listen").contains("in use");
            (!is_taken).then_some(process)
        });
    }

    /// `lanemap` with these arguments, against this coordinator.
    pub fn command(&self, arguments: &str) -> Command {
        self.sandbox.command(&format!("{arguments} --coordinator {}", self.url))
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    /// The answer of a command that must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json")).exits(0).json()
    }

    /// Its line of `lanemap nodes`, once it has a report.
    #[track_caller]
    pub fn node(&self, name: &str) -> Option<Value> {
        items(&self.json("nodes")["nodes"]).iter().find(|node| node["name"] == name).cloned()
    }

    /// For a coordinator without credentials.
    pub fn remote(&self) -> Remote {
        Remote::new(vec![self.url.parse().expect("a URL")], None).expect("a plain address")
    }

    pub fn connection(&self) -> Connection {
        self.remote().connection()
    }

    /// The status and body of a plain HTTP GET.
    pub fn get(&self, path: &str) -> (u16, String) {
        answer(client().get(format!("{}{path}", self.url)).call())
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, String) {
        answer(client().post(format!("{}{path}", self.url)).content_type("application/json").send(body.to_string()))
    }
}

fn client() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into()
}

fn answer(response: Result<ureq::http::Response<ureq::Body>, ureq::Error>) -> (u16, String) {
    let mut response = response.expect("an HTTP answer");
    (response.status().as_u16(), response.body_mut().with_config().read_to_string().expect("a body of text"))
}
