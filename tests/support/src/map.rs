//! Questions about one node of `lanemap map --json`.

use serde_json::Value;

use crate::{items, number};

pub struct Node(pub Value);

impl From<Value> for Node {
    fn from(mut map: Value) -> Self {
        Self(map["nodes"][0].take())
    }
}

impl Node {
    /// The transfers whose fields have these values.
    pub fn transfers<'a>(&'a self, fields: &'a [(&str, &str)]) -> Vec<&'a Value> {
        let matches = |transfer: &&Value| fields.iter().all(|(name, value)| transfer[name] == *value);
        items(&self.0["transfers"]).iter().filter(matches).collect()
    }

    /// The best verified rate alone by copy engine, and not through the host.
    #[track_caller]
    pub fn rate(&self, from: &str, to: &str) -> f64 {
        let fields = [("from", from), ("to", to), ("engine", "copy"), ("load", "alone")];
        let verified =
            self.transfers(&fields).into_iter().filter(|t| t["verified"] == true && t["through_host"] == false);
        let best = verified.map(|transfer| number(&transfer["gbps"])).reduce(f64::max);
        best.unwrap_or_else(|| panic!("no verified rate from {from} to {to}: {:?}", self.transfers(&fields)))
    }

    pub fn states(&self) -> Vec<&str> {
        items(&self.0["gpus"]).iter().filter_map(|gpu| gpu["state"].as_str()).collect()
    }

    /// The transfers that have nothing to do with `gpu` and yet lack a verified rate.
    pub fn spoilt_apart_from(&self, gpu: &str) -> Vec<&Value> {
        let is_spoilt = |t: &&Value| t["from"] != gpu && t["to"] != gpu && t["verified"] != true;
        items(&self.0["transfers"]).iter().filter(is_spoilt).collect()
    }
}
