//! What probes saw, and why they saw nothing where they did not.

use serde::{Deserialize, Serialize};

use crate::{Bandwidth, Bytes, Endpoint, Flow, GpuIndex, Nanos, Timestamp, keywords};

keywords! {
    /// Where figures come from.
    pub enum Origin {
        Measured,
        /// Read from another tool's file.
        Imported,
        Simulated,
        /// Only for a whole report, whose figures differ in origin.
        Mixed,
    }
}

keywords! {
    /// Why a figure is lacking.
    pub enum Gap {
        Unsupported,
        Busy,
        OutOfMemory,
        /// The driver gave an error that does not point at the hardware.
        Refused,
        Failed,
        TimedOut,
        Corrupt,
        NotAsked,
    }
}

impl Gap {
    /// The attempt itself went wrong, which says something about the hardware.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::Corrupt)
    }
}

/// A summary of samples. An imported figure is one sample.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rate {
    pub median: Bandwidth,
    pub best: Bandwidth,
    /// From the worst sample to the best, as a fraction of the best.
    pub spread: f32,
    pub samples: u16,
    /// Every sample's data was checked and right.
    pub verified: bool,
    /// Another process was using one of its GPUs. It is never judged, and never replaces a clean figure.
    pub contended: bool,
}

impl Rate {
    /// Samples this close together agree. Whatever a third showed, the median would stay between two that do.
    pub const AGREEMENT: f32 = 0.01;

    pub fn of(samples: &[Bandwidth], verified: bool) -> Option<Self> {
        let best = samples.iter().copied().reduce(Bandwidth::max)?;
        let worst = samples.iter().copied().reduce(Bandwidth::min)?;
        Some(Self {
            median: Bandwidth::median(samples.iter().copied())?.rounded(),
            best: best.rounded(),
            spread: (((best - worst) / best * 1e3).round() / 1e3) as f32,
            samples: samples.len().try_into().unwrap_or(u16::MAX),
            verified,
            contended: false,
        })
    }

    pub fn single(gbps: Bandwidth, verified: bool) -> Self {
        Self { median: gbps, best: gbps, spread: 0.0, samples: 1, verified, contended: false }
    }
}

/// A rate, or the reason that there is none. Wrong data has no rate.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(into = "FigureFields", try_from = "FigureFields")]
pub enum Figure {
    Rate(Rate),
    Gap(Gap),
}

impl Figure {
    pub fn rate(&self) -> Option<&Rate> {
        if let Self::Rate(rate) = self { Some(rate) } else { None }
    }

    pub fn clean_rate(&self) -> Option<&Rate> {
        self.rate().filter(|rate| !rate.contended)
    }

    pub fn gap(&self) -> Option<Gap> {
        if let Self::Gap(gap) = self { Some(*gap) } else { None }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct FigureFields {
    gbps: Option<Bandwidth>,
    best_gbps: Option<Bandwidth>,
    spread: f32,
    samples: u16,
    verified: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    contended: bool,
    gap: Option<Gap>,
}

impl From<Figure> for FigureFields {
    fn from(figure: Figure) -> Self {
        match figure {
            Figure::Rate(Rate { median, best, spread, samples, verified, contended }) => {
                Self { gbps: Some(median), best_gbps: Some(best), spread, samples, verified, contended, gap: None }
            }
            Figure::Gap(gap) => Self { gap: Some(gap), ..Self::default() },
        }
    }
}

impl TryFrom<FigureFields> for Figure {
    type Error = &'static str;

    fn try_from(fields: FigureFields) -> Result<Self, Self::Error> {
        let FigureFields { gbps, best_gbps, spread, samples, verified, contended, gap } = fields;
        match (gbps, gap) {
            (Some(median), None) => {
                Ok(Self::Rate(Rate { median, best: best_gbps.unwrap_or(median), spread, samples, verified, contended }))
            }
            (None, Some(gap)) => Ok(Self::Gap(gap)),
            _ => Err("a figure needs either `gbps` or `gap`"),
        }
    }
}

keywords! {
    /// What else was running while a flow was timed.
    pub enum Load {
        Alone,
        /// Its opposite.
        Duplex,
        /// Every other GPU copying the same way with its own NUMA node.
        AllGpus,
        /// Every GPU copying both ways with its own NUMA node.
        AllGpusDuplex,
    }
}

/// One flow's one-way rate under one load.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    #[serde(flatten)]
    pub flow: Flow,
    pub load: Load,
    #[serde(flatten)]
    pub figure: Figure,
    /// The size of one sample.
    pub bytes: Option<Bytes>,
    /// The tool that measured this used the GPU's own NUMA node without naming it, so the node here is a stand-in.
    #[serde(default)]
    pub numa_assumed: bool,
    pub origin: Origin,
    pub at: Timestamp,
}

impl Transfer {
    pub fn key(&self) -> (Flow, Load) {
        (self.flow, self.load)
    }
}

keywords! {
    /// The question that a set of concurrent flows was run to answer.
    pub enum Purpose {
        /// Whether host copies in one direction share a link.
        Sharing,
        /// Whether separate pairs of GPUs disturb each other.
        PeerFlows,
        /// Every other GPU drives a copy with one GPU.
        AllToOne,
        /// One GPU drives a copy with every other.
        OneToAll,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct GroupFlow {
    #[serde(flatten)]
    pub flow: Flow,
    /// Its own rate within the group, where that is known.
    pub gbps: Option<Bandwidth>,
}

/// Flows released together: a double memcpy, or more.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub purpose: Purpose,
    pub flows: Vec<GroupFlow>,
    /// All their bytes over their common span.
    #[serde(flatten)]
    pub total: Figure,
    pub origin: Origin,
    pub at: Timestamp,
}

/// The time of one dependent load by a GPU from another memory.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    #[serde(with = "as_endpoint")]
    pub from: GpuIndex,
    pub to: Endpoint,
    /// Exactly one of `ns` and `gap` is set.
    pub ns: Option<Nanos>,
    pub gap: Option<Gap>,
    /// As in [`Transfer::numa_assumed`].
    #[serde(default)]
    pub numa_assumed: bool,
    pub origin: Origin,
    pub at: Timestamp,
}

mod as_endpoint {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    use crate::{Endpoint, GpuIndex};

    pub fn serialize<S: Serializer>(gpu: &GpuIndex, serializer: S) -> Result<S::Ok, S::Error> {
        Endpoint::Gpu(*gpu).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<GpuIndex, D::Error> {
        Endpoint::deserialize(deserializer)?.gpu().ok_or_else(|| D::Error::custom("a latency must be from a GPU"))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SweepPoint {
    pub bytes: Bytes,
    pub mean_ns: Nanos,
    pub best_ns: Nanos,
    /// Small enough to stay in a cache, so its rate may flatter the link.
    pub cached: bool,
}

/// One flow timed at rising sizes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    #[serde(flatten)]
    pub flow: Flow,
    pub points: Vec<SweepPoint>,
    pub verified: bool,
    pub origin: Origin,
    pub at: Timestamp,
}
