//! Whether to drain or resume one node. Slurm's own drain reasons are the record of what Lanemap has done.

use lanemap_proto::v1::{DrainsResponse, Fitness, NodeDrain};

use super::{SlurmNode, node, nodes, update};
use crate::failure::Result;

const OWN: &str = "lanemap: ";
const SLOW: &str = "lanemap: slow: ";
const BROKEN: &str = "lanemap: broken: ";

impl SlurmNode {
    fn is_drained_as(&self, mark: &str) -> bool {
        self.state.starts_with("drain") && self.reason.starts_with(mark)
    }

    /// Somebody else has drained it, or it is down, or it waits to be rebooted.
    fn is_anothers(&self) -> bool {
        let is_out = ["drain", "down", "fail", "inval"].iter().any(|state| self.state.starts_with(state));
        (is_out && !self.is_drained_as(OWN)) || self.state.starts_with("reboot") || self.state.contains(['@', '^'])
    }
}

/// Brings Slurm in line with the verdict, and says what it did or declined to do.
pub fn settle(verdict: &NodeDrain, fleet: &DrainsResponse, report_only: bool) -> Result<Option<String>> {
    let (name, slurm) = (&verdict.name, node(&verdict.name)?);
    let mark = match verdict.fitness() {
        Fitness::Broken => BROKEN,
        Fitness::Slow => SLOW,
        Fitness::Suspect => return Ok(Some(format!("{name} waits for a probe to confirm: {}", verdict.reason))),
        Fitness::Sound => return resume(verdict, &slurm, report_only),
    };
    let reason = format!("{mark}{}", verdict.reason);
    if slurm.is_anothers() || (slurm.is_drained_as(mark) && slurm.reason == reason) {
        return Ok(None);
    }
    let is_capped = mark == SLOW && !slurm.is_drained_as(SLOW);
    let beyond_cap =
        format!("ALERT: {name} stays in service, as the cap of {} is reached: {}", fleet.cap, verdict.reason);
    if is_capped && !has_room(name, fleet, &nodes(None)?) {
        // One that was broken, and is now only slow, counts towards the cap like any other.
        if slurm.is_drained_as(OWN) && !report_only {
            update(name, &["State=UNDRAIN"])?;
        }
        return Ok(Some(beyond_cap));
    }
    if report_only {
        return Ok(Some(format!("report only: would drain {name}: {}", verdict.reason)));
    }
    update(name, &["State=DRAIN", &format!("Reason={reason}")])?;
    // Two nodes can each find room if the fleet's slow nodes changed between their questions.
    if is_capped && nodes(None)?.iter().filter(|node| node.is_drained_as(SLOW)).count() > fleet.cap as usize {
        update(name, &["State=UNDRAIN"])?;
        return Ok(Some(beyond_cap));
    }
    Ok((!slurm.is_drained_as(OWN)).then(|| format!("drained {name}: {}", verdict.reason)))
}

/// Only on evidence: a silent agent, or a node that could not be measured, shows no repair.
fn resume(verdict: &NodeDrain, slurm: &SlurmNode, report_only: bool) -> Result<Option<String>> {
    if !slurm.is_drained_as(OWN) || slurm.is_anothers() || verdict.stale || verdict.status == "inconclusive" {
        return Ok(None);
    }
    if report_only {
        return Ok(Some(format!("report only: would resume {}", slurm.name)));
    }
    // Unlike RESUME, this does not bring back a node that has also gone down.
    update(&slurm.name, &["State=UNDRAIN"])?;
    Ok(Some(format!("resumed {}", slurm.name)))
}

/// Nodes that are drained already keep their places, and the rest go in the coordinator's order. Every node that asks
/// at once comes to the same list, however many of the others have acted on it.
fn has_room(name: &str, fleet: &DrainsResponse, cluster: &[SlurmNode]) -> bool {
    let drained: Vec<&String> = cluster.iter().filter(|node| node.is_drained_as(SLOW)).map(|node| &node.name).collect();
    let waiting = fleet.within_cap.iter().filter(|name| !drained.contains(name));
    waiting.take((fleet.cap as usize).saturating_sub(drained.len())).any(|chosen| chosen == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_are_drained_already_count_towards_the_cap() {
        let fleet = DrainsResponse { cap: 2, within_cap: vec!["a".into(), "b".into()], ..Default::default() };
        let drained = |name: &&str| SlurmNode {
            name: (*name).into(),
            state: "drained".into(),
            reason: SLOW.into(),
            ..Default::default()
        };
        let with_room = |already: &[&str]| {
            let cluster: Vec<_> = already.iter().map(drained).collect();
            ["a", "b", "c"].into_iter().filter(|name| has_room(name, &fleet, &cluster)).collect::<String>()
        };
        assert_eq!([&[][..], &["b"], &["z"], &["a", "z"]].map(with_room), ["ab", "a", "a", ""]);
    }
}
