//! Which pairs of GPUs can be measured side by side.

use itertools::Itertools;
use lanemap_model::infer::{self, Inferred};
use lanemap_model::{GpuIndex, LinkEnd, Machine, SwitchId};

use super::{Pair, first_flow};
use crate::probe::session::Session;

/// Something that only one pair of a batch may use.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Resource {
    Gpu(GpuIndex),
    Uplink(SwitchId),
    /// By its place among the inferred links.
    SharedLink(usize),
    BetweenSockets,
}

/// Every pair once, in rounds in which no GPU appears twice.
pub fn tournament(gpus: &[GpuIndex]) -> Vec<Vec<Pair>> {
    // With an odd count, the GPU that meets the empty seat sits the round out.
    let seats = gpus.len().next_multiple_of(2);
    let circle = seats.saturating_sub(1);
    let round = |round: usize| {
        let meetings = (1..seats / 2).map(|step| ((round + step) % circle, (round + circle - step) % circle));
        (meetings.chain([(round, circle)]))
            .filter_map(|(a, b)| Some((*gpus.get(a.min(b))?, *gpus.get(a.max(b))?)))
            .collect_vec()
    };
    (0..circle).map(round).filter(|pairs| !pairs.is_empty()).collect()
}

/// NVLink or the like joins them, so their copies stay off PCIe.
pub fn has_own_link(machine: &Machine, (a, b): Pair) -> bool {
    let on_fabric = |gpu| machine.link(gpu, LinkEnd::Fabric).is_some();
    machine.link(a, LinkEnd::Gpu(b)).is_some() || (on_fabric(a) && on_fabric(b))
}

/// Groups pairs that, by all that is declared or measured so far, have no link in common.
pub fn plan(session: &Session, pairs: &[Pair]) -> Vec<Vec<Pair>> {
    let inferred = infer::infer(&session.report);
    let mut batches: Vec<(Vec<Pair>, Vec<Resource>)> = Vec::new();
    let mut singles = Vec::new();
    for &pair in pairs {
        if !session.is_sound(pair) || session.best_alone(first_flow(pair)).is_none() {
            singles.push(vec![pair]);
            continue;
        }
        let needs = resources(session, &inferred, pair);
        match batches.iter_mut().find(|(_, taken)| !needs.iter().any(|need| taken.contains(need))) {
            Some((batch, taken)) => {
                batch.push(pair);
                taken.extend(needs);
            }
            None => batches.push((vec![pair], needs)),
        }
    }
    batches.into_iter().map(|(batch, _)| batch).chain(singles).collect()
}

fn resources(session: &Session, inferred: &Inferred, (a, b): Pair) -> Vec<Resource> {
    let machine = &session.report.machine;
    let mut needs = vec![Resource::Gpu(a), Resource::Gpu(b)];
    if has_own_link(machine, (a, b)) {
        return needs;
    }
    let above = |gpu| machine.switches_from(machine.gpu(gpu).and_then(|gpu| gpu.switch)).map(|switch| switch.id);
    let not_common = above(a).chain(above(b)).sorted().dedup_with_count().filter(|(count, _)| *count == 1);
    needs.extend(not_common.map(|(_, switch)| Resource::Uplink(switch)));
    let is_crossed = |link: &infer::SharedLink| link.numa.is_none() && link.gpus.contains(&a) != link.gpus.contains(&b);
    needs.extend(inferred.shared_links.iter().positions(is_crossed).map(Resource::SharedLink));
    let socket = |gpu| machine.numa_node(session.home_given(inferred, gpu)?).map(|node| node.socket.ok_or(node.id));
    if socket(a) != socket(b) {
        needs.push(Resource::BetweenSockets);
    }
    needs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tournament_holds_each_pair_once_and_no_gpu_twice_in_a_round() {
        for count in 0..=9 {
            let gpus = (0..count).map(GpuIndex).collect_vec();
            let rounds = tournament(&gpus);
            assert!(rounds.iter().all(|round| round.iter().flat_map(|&(a, b)| [a, b]).all_unique()));
            let expected = gpus.iter().flat_map(|&a| gpus.iter().filter(move |&&b| a < b).map(move |&b| (a, b)));
            assert_eq!(rounds.concat().into_iter().sorted().collect_vec(), expected.collect_vec());
            assert!(rounds.len() <= usize::from(count));
        }
    }
}
