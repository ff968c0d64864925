//! The relay between stand-ins of the kubelet and the vendor's plugin. `kubernetes` has it under a real kubelet.

mod choice;
mod marks;
mod restarts;

use std::process::Command;

use itertools::Itertools;
use lanemap_testkit::devices::{Kubelet, Plugin, RELAY_SOCKET};
use lanemap_testkit::fleet::{Daemon, Signal, until};
use lanemap_testkit::{Sandbox, items};
use serde_json::Value;

/// A node whose plugin has registered through its relay.
struct Node<'a> {
    sandbox: &'a Sandbox,
    arguments: String,
    ids: Vec<String>,
    relay: Daemon,
    plugin: Plugin,
    kubelet: Kubelet,
}

fn relay(sandbox: &Sandbox, arguments: &str) -> Command {
    sandbox.command(&format!("relay --plugin-dir plugins {arguments}"))
}

/// Of a map's or a placement's GPUs, in order.
pub fn uuids(gpus: &Value) -> Vec<String> {
    items(gpus).iter().map(|gpu| gpu["uuid"].as_str().expect("a UUID").to_owned()).collect()
}

fn uuids_of(sandbox: &Sandbox, source: &str) -> Vec<String> {
    uuids(&sandbox.json(&format!("devices {source}"))["nodes"][0]["gpus"])
}

impl<'a> Node<'a> {
    fn start(sandbox: &'a Sandbox, arguments: &str, ids: Vec<String>) -> Self {
        let kubelet = Kubelet::start(&sandbox.path("plugins"));
        let relay = Daemon::start(&mut relay(sandbox, arguments));
        let plugin = Plugin::start(&sandbox.path("plugins"), RELAY_SOCKET, &ids);
        until("the first list", || !kubelet.lists().is_empty());
        Self { sandbox, arguments: arguments.to_owned(), ids, relay, plugin, kubelet }
    }

    /// The plugin lists the GPUs of the relay's map.
    fn with_map(sandbox: &'a Sandbox, source: &str, more: &str) -> Self {
        let mut node = Self::start(sandbox, &format!("{source} {more}"), uuids_of(sandbox, source));
        node.relay.says("has the map");
        node
    }

    fn named(&self, numbers: &[usize]) -> Vec<String> {
        numbers.iter().map(|number| self.ids[*number].clone()).collect()
    }

    fn numbers(&self, ids: &[String]) -> Vec<usize> {
        ids.iter().map(|id| self.ids.iter().position(|known| known == id).expect("a listed device")).sorted().collect()
    }

    fn prefer(&self, available: &[usize], must_include: &[usize], size: i32) -> Vec<usize> {
        self.numbers(&self.kubelet.prefer(&self.named(available), &self.named(must_include), size))
    }

    /// Waits until the kubelet could give out all devices but these.
    #[track_caller]
    fn comes_to_withhold(&self, withheld: &[usize]) {
        let others = (0..self.ids.len()).filter(|number| !withheld.contains(number)).collect_vec();
        until(&format!("all but {withheld:?}"), || self.numbers(&self.kubelet.healthy()) == others);
    }

    /// Does something that must end the kubelet's stream, and waits for the next.
    #[track_caller]
    fn interrupt(&mut self, action: impl FnOnce(&mut Self)) {
        // The last stream may have just ended by itself, as when a clear restarts the plugin.
        let last_list = self.kubelet.lists().iter().rposition(|list| !list.is_empty()).unwrap_or(0);
        action(self);
        until("a new list", || {
            let since = self.kubelet.lists().split_off(last_list);
            since.iter().any(Vec::is_empty) && since.last().is_some_and(|list| !list.is_empty())
        });
    }

    fn kill_relay(&mut self) {
        self.relay.stop(Signal::KILL);
    }

    fn start_relay(&mut self) {
        self.relay = Daemon::start(&mut relay(self.sandbox, &self.arguments));
    }

    fn restart_relay(&mut self) {
        self.kill_relay();
        self.start_relay();
    }
}
