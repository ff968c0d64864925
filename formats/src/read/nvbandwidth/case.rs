//! What each of nvbandwidth's test cases measures. Its name is believed, since some titles are wrong.

use lanemap_model::{Direction, Engine, Initiator, Load, Purpose};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Case {
    Host {
        direction: Direction,
        engine: Engine,
        load: Load,
    },
    Peer {
        initiator: Initiator,
        engine: Engine,
        load: Load,
    },
    /// The total of all copies between one GPU and the rest.
    Fan {
        purpose: Purpose,
        initiator: Initiator,
        engine: Engine,
    },
    Local,
    HostLatency,
    PeerLatency,
}

impl Case {
    pub const PEER_WRITE: Self = Self::Peer { initiator: Initiator::Source, engine: Engine::Copy, load: Load::Alone };

    pub fn named(name: &str) -> Option<Self> {
        let words: Vec<&str> = name.split('_').collect();
        let engine = if words.contains(&"sm") { Engine::Kernel } else { Engine::Copy };
        let initiator = if words.contains(&"read") { Initiator::Destination } else { Initiator::Source };
        let duplex = words.contains(&"bidirectional");
        let load = if duplex { Load::Duplex } else { Load::Alone };
        let all = if duplex { Load::AllGpusDuplex } else { Load::AllGpus };
        // A misspelt or newer name must not pass for the nearest known one.
        let details =
            ["bidirectional", "memcpy", "read", "write", "ce", "sm", "read1", "read2", "write1", "write2", "total"];
        let well_formed =
            words.iter().skip(3).all(|word| details.contains(word)) && (words.contains(&"ce") || words.contains(&"sm"));
        Some(match words[..] {
            ["device", "local", "copy"] => Self::Local,
            ["host", "device", "latency", "sm"] => Self::HostLatency,
            ["device", "to", "device", "latency", "sm"] => Self::PeerLatency,
            _ if !well_formed => return None,
            ["host", "to", "device", ..] => Self::Host { direction: Direction::ToGpu, engine, load },
            ["device", "to", "host", ..] => Self::Host { direction: Direction::ToHost, engine, load },
            ["host", "to", "all", ..] => Self::Host { direction: Direction::ToGpu, engine, load: all },
            ["all", "to", "host", ..] => Self::Host { direction: Direction::ToHost, engine, load: all },
            ["device", "to", "device", ..] => Self::Peer { initiator, engine, load },
            ["all", "to", "one", ..] => Self::Fan { purpose: Purpose::AllToOne, initiator, engine },
            ["one", "to", "all", ..] => Self::Fan { purpose: Purpose::OneToAll, initiator, engine },
            _ => return None,
        })
    }

    /// For an excerpt without names: the case, if only one prints this title over a matrix of this shape.
    pub fn titled(title: &str, square: bool, columns: usize) -> Option<Self> {
        let has = |words| title.contains(words);
        let engine = if has("SM") { Engine::Kernel } else { Engine::Copy };
        let peer = |initiator, load| Some(Self::Peer { initiator, engine, load });
        let one_way = has("GPU(row)") && square && !has("<->");
        if has("(ns)") {
            Some(if has("CPU(row)") { Self::HostLatency } else { Self::PeerLatency })
        } else if has("memcpy local") {
            Some(Self::Local)
        } else if has("Read1") || has("Read2") {
            peer(Initiator::Destination, Load::Duplex)
        } else if has("Write1") || has("Write2") {
            peer(Initiator::Source, Load::Duplex)
        } else if one_way && engine == Engine::Copy {
            peer(if has("->") { Initiator::Destination } else { Initiator::Source }, Load::Alone)
        } else if has("CPU(row)") && columns == 1 && !has("<->") {
            let direction = if has("->") { Direction::ToGpu } else { Direction::ToHost };
            Some(Self::Host { direction, engine, load: Load::Alone })
        } else {
            None
        }
    }

    pub fn is_square(self) -> bool {
        matches!(self, Self::Peer { .. } | Self::PeerLatency)
    }

    pub fn is_between_gpus(self) -> bool {
        self.is_square() || matches!(self, Self::Fan { .. })
    }
}
