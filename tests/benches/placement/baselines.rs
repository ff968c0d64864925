//! What other allocators would choose.

use itertools::Itertools;
use lanemap_model::{GpuIndex, LinkEnd, LinkKind, Machine};

pub fn first_free(count: usize) -> Vec<GpuIndex> {
    (0..count as u16).map(GpuIndex).collect()
}

/// 100 for each direct NVLink, and 10 to 50 for how near the two are on PCIe. NVSwitch and link rates count for nothing.
fn pair_score(machine: &Machine, a: usize, b: usize) -> u32 {
    let (a, b) = (&machine.gpus[a], &machine.gpus[b]);
    let top = |switch| machine.switches_from(switch).last().map(|switch| switch.id);
    let pcie = match (a.switch, b.switch) {
        (Some(ours), Some(theirs)) if ours == theirs => 50,
        (Some(_), Some(_)) if top(a.switch) == top(b.switch) => 40,
        // A map does not tell host bridges apart, so the 30 for sharing one is never given.
        _ if a.numa == b.numa => 20,
        _ => 10,
    };
    let direct = machine.link(a.index, LinkEnd::Gpu(b.index)).filter(|link| link.kind == LinkKind::Nvlink);
    let links =
        direct.map_or(0, |link| link.count.or(link.gbps.map(|gbps| (gbps.0 / 25.0).round() as u16)).unwrap_or(1));
    pcie + 100 * u32::from(links.min(18))
}

/// Sets of GPUs are bit masks.
struct Cutter {
    count: u32,
    /// By set: the sum of its pairs' scores.
    scores: Vec<u32>,
    /// By set: the score of the best way to cut it up, and that way's first group.
    cuts: Vec<Option<(u32, usize)>>,
}

impl Cutter {
    /// Into groups of `count` and at most one smaller. The first found wins a tie.
    fn cut(&mut self, gpus: usize) -> (u32, usize) {
        if let Some(known) = self.cuts[gpus] {
            return known;
        }
        let (first, sizes) = (gpus & gpus.wrapping_neg(), [self.count, gpus.count_ones() % self.count]);
        let (mut best, mut others) = ((0, 0_usize), 0_usize);
        loop {
            let group = first | others;
            if sizes.contains(&group.count_ones()) {
                let score = self.scores[group] + if group == gpus { 0 } else { self.cut(gpus ^ group).0 };
                // In the policy's own order, the group that holds the lowest GPU not in both comes first.
                let is_earlier =
                    (group.count_ones(), group.reverse_bits()) > (best.1.count_ones(), best.1.reverse_bits());
                if score > best.0 || score == best.0 && is_earlier {
                    best = (score, group);
                }
            }
            others = others.wrapping_sub(gpus ^ first) & (gpus ^ first);
            if others == 0 {
                return *self.cuts[gpus].insert(best);
            }
        }
    }
}

fn members(set: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS - set.leading_zeros()).map(|bit| bit as usize).filter(move |gpu| set >> gpu & 1 == 1)
}

/// The best-effort policy of NVIDIA's go-gpuallocator: the best full group of the best way to cut up all the GPUs.
pub fn nvidia(machine: &Machine, count: usize) -> Vec<GpuIndex> {
    let gpus = machine.gpus.len();
    let pairs = (0..gpus).map(|a| (0..gpus).map(|b| pair_score(machine, a, b)).collect_vec()).collect_vec();
    let mut scores = vec![0];
    for with in &pairs {
        let joined = |(set, score): (usize, &u32)| score + members(set).map(|other| with[other]).sum::<u32>();
        scores.extend(scores.iter().enumerate().map(joined).collect_vec());
    }
    let mut cutter = Cutter { count: count as u32, cuts: vec![None; scores.len()], scores };
    let (mut left, mut groups) = ((1 << gpus) - 1, Vec::new());
    while left != 0 {
        let group = cutter.cut(left).1;
        groups.extend(Some(group).filter(|group| group.count_ones() == cutter.count));
        left ^= group;
    }
    let best = groups.into_iter().min_by_key(|group| std::cmp::Reverse(cutter.scores[*group])).expect("a full group");
    members(best).map(|gpu| GpuIndex(gpu as u16)).collect()
}
