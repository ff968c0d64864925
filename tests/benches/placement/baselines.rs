//! What other allocators would choose.

use std::collections::HashMap;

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

struct Cutter<'a> {
    machine: &'a Machine,
    count: usize,
    known: HashMap<Vec<usize>, (u32, Vec<Vec<usize>>)>,
}

impl Cutter<'_> {
    fn score(&self, group: &[usize]) -> u32 {
        group.iter().array_combinations().map(|[a, b]| pair_score(self.machine, *a, *b)).sum()
    }

    /// The best way to cut `gpus` into groups of `count` and at most one smaller. The first found wins a tie.
    fn cut(&mut self, gpus: Vec<usize>) -> (u32, Vec<Vec<usize>>) {
        let Some((&first, others)) = gpus.split_first() else { return (0, Vec::new()) };
        if let Some(known) = self.known.get(&gpus) {
            return known.clone();
        }
        let mut best: Option<(u32, Vec<Vec<usize>>)> = None;
        for size in [self.count, gpus.len() % self.count].into_iter().filter(|size| (1..=gpus.len()).contains(size)) {
            for mut group in others.iter().copied().combinations(size - 1) {
                group.insert(0, first);
                let (score, mut groups) = self.cut(others.iter().copied().filter(|gpu| !group.contains(gpu)).collect());
                let score = score + self.score(&group);
                if best.as_ref().is_none_or(|best| score > best.0) {
                    groups.insert(0, group);
                    best = Some((score, groups));
                }
            }
        }
        self.known.entry(gpus).or_insert(best.unwrap_or_default()).clone()
    }
}

/// The best-effort policy of NVIDIA's go-gpuallocator: the best full group of the best way to cut up all the GPUs.
pub fn nvidia(machine: &Machine, count: usize) -> Vec<GpuIndex> {
    let mut cutter = Cutter { machine, count, known: HashMap::new() };
    let groups = cutter.cut((0..machine.gpus.len()).collect()).1.into_iter().filter(|group| group.len() == count);
    let best = groups.min_by_key(|group| std::cmp::Reverse(cutter.score(group))).expect("a full group");
    best.into_iter().map(|gpu| GpuIndex(gpu as u16)).collect()
}
