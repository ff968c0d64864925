//! What is said of the network between nodes.

use itertools::Itertools;
use lanemap_model::hostlist::{hostlist, number_list};
use lanemap_model::network::{
    Absence, CableEnd, Claimant, Expected, FlowFault, FlowProblem, PortErrors, Rail, Role, Transport,
};
use lanemap_model::{Bandwidth, NodeName};

use crate::network::{Certainty, NetworkEvidence, NetworkFinding, NetworkPart};

const CABLE: &str =
    "Look at the port with `mlxlink` or `ethtool -S` and at its switch port, then reseat or replace the cable.";
const UPLINKS: &str =
    "Look at the switch's uplinks for cables that are down, narrow or in error, and at other jobs' traffic.";

impl NetworkFinding {
    pub fn message(&self) -> String {
        let subject = self.subject();
        match &self.evidence {
            NetworkEvidence::SlowPort { measured, expected, partners, certainty, errors, .. } => {
                let verb = ["sends and receives at as little as", "sends at", "receives at"][self.way()];
                let doubt = match certainty {
                    Certainty::OwnLeaf | Certainty::Steady => "",
                    Certainty::None => "; its flows may have crossed uplinks",
                };
                let errors = counters(*errors).map_or_else(String::new, |counted| format!(", and counted {counted}"));
                let (rates, partners) = (share(*measured, *expected), count(*partners, "sound partner"));
                format!("{subject} {verb} {rates} of identical ports, with {partners}{errors}{doubt}")
            }
            NetworkEvidence::SlowPath { measured, expected } => {
                format!(
                    "{subject} carries {} of comparable flows; no third port could show which end is slow",
                    share(*measured, *expected)
                )
            }
            NetworkEvidence::SlowUplinks { measured, expected } => {
                let rates = share(*measured, *expected);
                match &self.part {
                    NetworkPart::Path { from, to } => format!(
                        "{subject} carries {rates} of identical uplinks; it is {from}'s uplinks going up or {to}'s going down"
                    ),
                    _ => format!(
                        "{subject} carry {rates} of identical uplinks, {}",
                        ["both ways", "going up", "going down"][self.way()]
                    ),
                }
            }
            NetworkEvidence::UnderLineRate { measured, expected, rails } => {
                format!("most ports of {} carry {} line rate", rail_list(rails), share(*measured, *expected))
            }
            NetworkEvidence::SlowFromGpu { measured, expected, ports } => {
                let who = if *ports == 1 {
                    format!("{subject} carries")
                } else {
                    format!("{ports} ports of {subject} carry as little as")
                };
                let way = ["with", "from", "to"][self.way()];
                format!(
                    "{who} {} {way} GPU memory, against {} with host memory",
                    measured.in_bits(),
                    expected.in_bits()
                )
            }
            NetworkEvidence::BelowHistory { measured, expected, parts } => {
                let who =
                    if *parts == 1 { self.part.to_string() } else { format!("the worst of {parts} ports and uplinks") };
                format!("{who} has fallen to {} measured earlier", share(*measured, *expected))
            }
            NetworkEvidence::Down => format!("{subject} is down, where the same rail is up on other nodes"),
            NetworkEvidence::FewerPorts { up, usual } => {
                format!("{subject} has {} up, where nodes with the same GPUs have {usual}", count(up, "RDMA port"))
            }
            NetworkEvidence::Failed { fault, flows, is_always, mtu } => {
                let way = match self.part {
                    NetworkPart::Port { .. } => ["with", "from", "to"][self.way()],
                    NetworkPart::Uplinks { .. } => ["across", "up", "down"][self.way()],
                    NetworkPart::Path { .. } => "on",
                    NetworkPart::Node(_) | NetworkPart::Network => "among",
                };
                let mtu = mtu
                    .map_or_else(String::new, |(own, usual)| format!("; its MTU is {own} and its partners' {usual}"));
                let (all, flows) =
                    if *is_always { ("all ", count(*flows, "flow")) } else { ("", count(*flows, "flow")) };
                format!("{all}{flows} {way} {subject} {}{mtu}", failure(fault))
            }
            NetworkEvidence::FailedFromGpu { fault } => match fault.problem {
                FlowProblem::NoGpuMemory | FlowProblem::Local | FlowProblem::LowMemlock => {
                    format!("GPU memory was not tested on {subject}{}", detail(fault))
                }
                _ => format!("flows in GPU memory on {subject} {}, where those in host memory did not", failure(fault)),
            },
            NetworkEvidence::Setup(fault) => match fault.problem {
                FlowProblem::LowMemlock => {
                    format!("the memlock limit on {subject} is too low to register memory for RDMA{}", detail(fault))
                }
                FlowProblem::NoVerbs => {
                    format!("RDMA on {subject} cannot be used without libibverbs and its provider{}", detail(fault))
                }
                _ => format!("{subject} could not take part{}", detail(fault)),
            },
            NetworkEvidence::Errors(errors) => {
                format!("{subject} counted {} while it was measured", counters(*errors).unwrap_or_default())
            }
            NetworkEvidence::NothingReached { fault, rails, .. } => {
                format!("no port of {} on {subject} reaches another: their probes {}", rail_list(rails), failure(fault))
            }
            NetworkEvidence::CutOff { ports: 1, rest } => {
                format!("{subject} cannot reach the {} of its rail", count(*rest, "other port"))
            }
            NetworkEvidence::CutOff { ports, rest } => {
                format!(
                    "{ports} ports of {subject} reach each other, but not the {} of their rails",
                    count(*rest, "other port")
                )
            }
            NetworkEvidence::RailsApart { groups } => {
                format!(
                    "the rails cannot reach each other: they are {groups} separate networks, each measured by itself"
                )
            }
            NetworkEvidence::Miscabled { leaf, expected, ports } => {
                let who = if *ports == 1 {
                    format!("{subject} is")
                } else {
                    format!("{ports} ports of {subject} are miscabled; the first is")
                };
                match expected {
                    Expected::Declared { by, under, among } => {
                        let by = match by {
                            Claimant::Cabling => "ibnetdiscover's output puts",
                            Claimant::File => "the topology file puts",
                            Claimant::Labels => "its labels put",
                        };
                        let with = if leaf == among { String::new() } else { format!(", with the nodes of {among}") };
                        format!("{who} cabled to {leaf}{with}, but {by} it under {under}")
                    }
                    Expected::OwnRail { among } => {
                        format!("{who} cabled to {leaf}, which is a leaf of rail {}", among.0)
                    }
                }
            }
            NetworkEvidence::DeclarationDiffers => {
                format!("{} nodes are not under the leaves that they are declared under: {subject}", self.nodes().len())
            }
            NetworkEvidence::FewUplinks { cables, usual } => {
                let switch = if let NetworkPart::Uplinks { switch, .. } = &self.part { switch } else { &subject };
                format!(
                    "ibnetdiscover lists {} of {switch}, where most of its tier have {usual}",
                    count(*cables, "uplink")
                )
            }
            NetworkEvidence::SlowCable { switch, port, to, link, usual } => {
                let to = match to {
                    CableEnd::Switch(name) => name.clone(),
                    CableEnd::Adapter { host: Some((node, nic)), .. } => format!("{node} {nic}"),
                    CableEnd::Adapter { guid, host: None } => format!("adapter {guid}"),
                };
                format!(
                    "the cable from {switch} port {port} to {to} runs at {link}, where most run at {usual} (declared by ibnetdiscover)"
                )
            }
            NetworkEvidence::Absent(why) => match why {
                Absence::NeverArrived => format!("{subject} never arrived"),
                Absence::Hung => format!("{subject} stopped answering"),
                Absence::Died => format!("{subject} died before the end"),
                Absence::Busy => format!("{subject} had a job, which the measurement gave way to"),
                Absence::Unreachable => format!("{subject} started, but no connection to it gets through"),
            },
            NetworkEvidence::Undecided { ports } => {
                format!(
                    "{} of {subject} looked slow, but that may be from sharing uplinks or slow partners",
                    count(*ports, "port")
                )
            }
            NetworkEvidence::Unmeasured { ports } => {
                format!("{} of {subject} could not be measured both ways", count(*ports, "port"))
            }
        }
    }

    pub fn advice(&self) -> &'static str {
        match &self.evidence {
            NetworkEvidence::SlowPort { transport: Transport::Tcp, .. } => {
                "Look at the node's CPU load and other traffic, then at the port with `ethtool -S` and at its cable."
            }
            NetworkEvidence::SlowPort { certainty: Certainty::None, .. } | NetworkEvidence::SlowPath { .. } => {
                "Measure it again with more nodes of its own leaf. If it stays slow, look at its cable and its PCIe link."
            }
            NetworkEvidence::SlowPort { .. } => {
                "Look at the NIC's PCIe link and at the port with `mlxlink`, then reseat or replace the cable."
            }
            NetworkEvidence::SlowUplinks { .. } => UPLINKS,
            NetworkEvidence::FewUplinks { .. } => {
                "Find the ports that are down with `iblinkinfo --down`, then reseat or replace their cables."
            }
            NetworkEvidence::UnderLineRate { .. } => {
                "Look at what they share: the NICs' PCIe links, relaxed ordering, the MTU, the traffic class and the hosts' memory."
            }
            NetworkEvidence::SlowFromGpu { .. } => {
                "Check that ACS is off, and that the NIC is under its GPU's PCIe switch."
            }
            NetworkEvidence::FailedFromGpu { fault } if fault.problem == FlowProblem::NoGpuMemory => {
                "GPUDirect RDMA needs dma-buf, which the open kernel driver has, or the module nvidia-peermem."
            }
            NetworkEvidence::FailedFromGpu { .. } => {
                "Look at ACS, the IOMMU and the kernel log, and try `ib_write_bw --use_cuda`."
            }
            NetworkEvidence::BelowHistory { .. } => {
                "Look at what has changed since: cables, firmware, settings or other jobs' traffic."
            }
            NetworkEvidence::FewerPorts { .. } => {
                "Compare `ibstat` there with another node's. A port that stays in Initializing has no subnet manager."
            }
            NetworkEvidence::Down | NetworkEvidence::Errors(_) | NetworkEvidence::SlowCable { .. } => CABLE,
            NetworkEvidence::NothingReached { fault, .. } if fault.problem == FlowProblem::Unreachable => {
                "Look for a firewall that drops packets between the nodes, and at their addresses and routes."
            }
            NetworkEvidence::Failed { fault, .. }
            | NetworkEvidence::Setup(fault)
            | NetworkEvidence::NothingReached { fault, .. } => self.remedy(fault.problem),
            NetworkEvidence::CutOff { .. } => {
                "Look at their leaf's uplinks, and at the routes, VLAN or partition key that they have."
            }
            NetworkEvidence::RailsApart { .. } => {
                "That is usual by design. Set NCCL_CROSS_NIC=0, so that NCCL keeps to each rail."
            }
            NetworkEvidence::Miscabled { .. } => "Move the cable, or correct what is declared.",
            NetworkEvidence::DeclarationDiffers => {
                "Check that the labels or the file describe this network, and are up to date."
            }
            NetworkEvidence::Absent(Absence::NeverArrived) => {
                "Check that it was started there, with the same folder or secret, and had time to arrive."
            }
            NetworkEvidence::Absent(Absence::Busy) => "Measure again when it is idle.",
            NetworkEvidence::Absent(Absence::Unreachable) => "Look at its network port and its firewall.",
            NetworkEvidence::Absent(Absence::Hung | Absence::Died) => {
                "Look at the node's kernel log and at Lanemap's output there."
            }
            NetworkEvidence::Undecided { .. } => {
                "Declare the leaves with labels or a topology file, so that ports are paired under them, and measure again."
            }
            NetworkEvidence::Unmeasured { .. } => {
                "Measure again, together with other nodes of the same leaves and rails."
            }
        }
    }

    fn remedy(&self, problem: FlowProblem) -> &'static str {
        match problem {
            FlowProblem::LowMemlock => {
                "Set `ulimit -l unlimited` for jobs: LimitMEMLOCK=infinity for slurmd or the agent, or `--ulimit memlock=-1` for a container."
            }
            FlowProblem::NoVerbs => "Install libibverbs and the NIC's provider (rdma-core), in the container too.",
            FlowProblem::MtuMismatch => {
                "Give both ends the same MTU, and every switch port between them at least that."
            }
            FlowProblem::Firewall => {
                "Allow TCP between the nodes, as NCCL needs, or choose the ports with `--tcp-ports`."
            }
            FlowProblem::Unproven => "Look for another host with the same address, or a proxy on the way.",
            FlowProblem::Corrupt if matches!(self.part, NetworkPart::Uplinks { .. } | NetworkPart::Network) => {
                "Run no jobs across it. Look for parity and memory errors in the switches' logs."
            }
            FlowProblem::Corrupt => {
                "Run no jobs there. Look for PCIe and memory errors in the kernel log, then replace the NIC."
            }
            FlowProblem::Local | FlowProblem::Abandoned | FlowProblem::NoGpuMemory => {
                "Measure again once that is repaired."
            }
            FlowProblem::Unreachable | FlowProblem::Broken | FlowProblem::PortDown => match self.part {
                NetworkPart::Uplinks { .. } => UPLINKS,
                _ => "Look at the port's address and routes, at its switch port and at its cable.",
            },
        }
    }

    fn subject(&self) -> String {
        match &self.part {
            NetworkPart::Port { node, nic, .. } => format!("{node} {nic}"),
            NetworkPart::Uplinks { switch, .. } => format!("{switch}'s uplinks"),
            NetworkPart::Path { from, to } => format!("the path from {from} to {to}"),
            NetworkPart::Node(_) | NetworkPart::Network => node_list(self.nodes()),
        }
    }

    /// 0 for both directions, 1 for sending and 2 for receiving.
    fn way(&self) -> usize {
        match self.part.direction() {
            None => 0,
            Some(Role::Send) => 1,
            Some(Role::Receive) => 2,
        }
    }
}

/// A host list, or only their number where that would be long.
fn node_list(nodes: &[NodeName]) -> String {
    let list = hostlist(nodes.iter().map(NodeName::as_str));
    if list.len() <= 120 || nodes.len() == 1 { list } else { count(nodes.len(), "node") }
}

fn rail_list(rails: &[Rail]) -> String {
    let numbers = number_list(rails.iter().map(|rail| rail.0.into()));
    if rails.len() == 1 { format!("rail {numbers}") } else { format!("rails {numbers}") }
}

fn share(measured: Bandwidth, expected: Bandwidth) -> String {
    format!("{}, {:.0}% of the {}", measured.in_bits(), 100.0 * (measured / expected), expected.in_bits())
}

fn count(number: impl std::fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

fn counters(errors: PortErrors) -> Option<String> {
    let all = [(errors.damaged, "damaged packet"), (errors.link_drops, "link drop"), (errors.retries, "resent packet")];
    let risen =
        all.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| count(number, noun)).join(" and ");
    (!risen.is_empty()).then_some(risen)
}

fn failure(fault: &FlowFault) -> String {
    let words = match fault.problem {
        FlowProblem::Corrupt => "delivered wrong data",
        FlowProblem::MtuMismatch => "lost full packets and passed small ones, which is an MTU mismatch",
        FlowProblem::Firewall => "met a firewall",
        FlowProblem::Unproven => "reached something that is not part of the round",
        FlowProblem::Broken => "stalled after connecting",
        _ => "got no answer",
    };
    format!("{words}{}", detail(fault))
}

fn detail(fault: &FlowFault) -> String {
    if fault.detail.is_empty() { String::new() } else { format!(" ({})", fault.detail) }
}
