//! The numbers that the rules use, any of which a TOML file can override.

use serde::{Deserialize, Deserializer, de::Error};

use lanemap_model::graph::{CollapseRatios, Medium};
use lanemap_model::{Bandwidth, Engine};

use crate::WarnOnly;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// A best rate alone of at most this share of the expected one fails.
    #[serde(deserialize_with = "fraction")]
    pub fail_ratio: f64,
    /// Below this share of its siblings' rate, a GPU warns.
    #[serde(deserialize_with = "fraction")]
    pub sibling_warn_ratio: f64,
    /// Below this share of what its links can deliver, a route warns.
    #[serde(deserialize_with = "fraction")]
    pub link_warn_ratio: f64,
    /// The share of a PCIe link's nominal rate that is left after packet overhead, in place of the graph's own.
    #[serde(deserialize_with = "some_fraction")]
    pub pcie_efficiency: Option<f64>,
    /// The same for NVLink, XGMI and C2C.
    #[serde(deserialize_with = "some_fraction")]
    pub peer_link_efficiency: Option<f64>,
    /// The share of a copy engine's rate that a kernel is expected to reach.
    #[serde(deserialize_with = "fraction")]
    pub kernel_efficiency: f64,
    /// Peer copies below this share of the rate through the host warn.
    #[serde(deserialize_with = "fraction")]
    pub staging_ratio: f64,
    /// Flows under load that get less than this share of what sharing leaves them warn.
    #[serde(deserialize_with = "fraction")]
    pub collapse_ratio: f64,
    /// Below this share of its siblings' FP32 rate, or of its cores at the clock that it had, a GPU is slow.
    #[serde(deserialize_with = "fraction")]
    pub compute_ratio: f64,
    /// So is one below this share of its highest clock, which many healthy cards never reach.
    #[serde(deserialize_with = "fraction")]
    pub clock_ratio: f64,
    /// A probe's figure needs this many samples to fail. Two that agree count as three.
    pub min_samples: u16,
    /// A slow figure whose median is below this share of its best was disturbed, and does not fail.
    #[serde(deserialize_with = "fraction")]
    pub steady_ratio: f64,
    /// More new PCIe replays than this, in one probe, warn.
    pub max_new_replays: u64,
    /// More than this between a probe and a later heartbeat warn.
    pub max_replays_between_probes: u64,
    /// More damaged packets than this on a NIC's port, between two probes, warn.
    pub max_damaged_packets: u64,
    /// So do more drops of its link than this. One may be a restart of its switch.
    pub max_link_drops: u64,
    /// Below this share of identical nodes' median, a link warns.
    #[serde(deserialize_with = "fraction")]
    pub fleet_ratio: f64,
    /// How many identical nodes, this one included, make a comparison.
    pub min_like_nodes: u32,
    /// Below this share of its own earlier rate, a link warns.
    #[serde(deserialize_with = "fraction")]
    pub history_ratio: f64,
    /// The clean probes that end a failure other than corruption or a hang.
    pub clean_probes: u8,
    pub warn_only: WarnOnly,
    /// A GPU that worked before fails once CUDA has not started on it for so many seconds.
    pub unavailable_seconds: u64,
    /// Failures of AMD's GPUs drain a node, as those of NVIDIA's do.
    pub drain_amd: bool,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self {
            fail_ratio: 0.55,
            sibling_warn_ratio: 0.75,
            link_warn_ratio: CollapseRatios::DEFAULT.of_rate_alone,
            pcie_efficiency: None,
            peer_link_efficiency: None,
            kernel_efficiency: 0.9,
            staging_ratio: 0.65,
            collapse_ratio: CollapseRatios::DEFAULT.of_fair_share,
            compute_ratio: 0.8,
            clock_ratio: 0.55,
            min_samples: 3,
            steady_ratio: 0.65,
            max_new_replays: 8,
            max_replays_between_probes: 80,
            max_damaged_packets: 100,
            max_link_drops: 1,
            fleet_ratio: 0.75,
            min_like_nodes: 4,
            history_ratio: 0.75,
            clean_probes: 3,
            warn_only: WarnOnly::default(),
            unavailable_seconds: 300,
            drain_amd: false,
        }
    }
}

impl Thresholds {
    /// What a sound link of this nominal rate carries.
    pub(crate) fn delivered(&self, medium: Medium, nominal: Bandwidth, engine: Engine) -> Bandwidth {
        let set = if medium == Medium::Pcie { self.pcie_efficiency } else { self.peer_link_efficiency };
        nominal
            * set.unwrap_or(medium.efficiency())
            * if engine == Engine::Kernel { self.kernel_efficiency } else { 1.0 }
    }
}

fn fraction<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let value = f64::deserialize(deserializer)?;
    let in_range = (0.0..=1.0).contains(&value);
    in_range.then_some(value).ok_or_else(|| D::Error::custom(format!("{value} is not a fraction from 0 to 1")))
}

fn some_fraction<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    fraction(deserializer).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_overrides_only_what_it_names() {
        let read: Thresholds = toml::from_str("fail_ratio = 0.4\nstaging_ratio = 1").unwrap();
        assert_eq!(read, Thresholds { fail_ratio: 0.4, staging_ratio: 1.0, ..Thresholds::default() });
    }

    #[test]
    fn misspelt_keys_and_percentages_are_refused() {
        for (text, named) in
            [("fail_ration = 0.4", "fail_ration"), ("fail_ratio = 55", "55"), ("fail_ratio = nan", "NaN")]
        {
            assert!(toml::from_str::<Thresholds>(text).unwrap_err().message().contains(named), "{text}");
        }
    }
}
