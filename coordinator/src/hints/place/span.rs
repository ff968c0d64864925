//! Chooses the nodes of a job that needs several: the fewest, then one NVLink domain, then the lowest common switch.

use std::cmp::Reverse;

use itertools::Itertools;
use lanemap_model::limits;

use super::index::Offer;
use super::layout::{Group, Layout};

/// Nodes whose rates are within this share of each other are as good as each other.
const AS_GOOD: f32 = 0.9;

#[derive(Debug)]
pub struct Span<'a> {
    /// In rank order: a node's position, and how many GPUs it gives.
    pub shares: Vec<(usize, usize)>,
    pub within: &'a Group,
    pub runner_up: Option<&'a Group>,
}

/// How many nodes have each number of free GPUs.
pub struct Supply([u32; limits::GPUS + 1]);

impl Supply {
    pub fn of<'a>(offers: impl IntoIterator<Item = &'a Offer>) -> Self {
        let mut nodes = [0; limits::GPUS + 1];
        offers.into_iter().for_each(|offer| nodes[usize::from(offer.free_count)] += 1);
        Self(nodes)
    }

    /// The free GPUs of each node that has any, the most first.
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        (1..self.0.len()).rev().flat_map(|free| std::iter::repeat_n(free, self.0[free] as usize))
    }

    pub fn fewest_nodes(&self, count: usize) -> Option<usize> {
        let mut total = 0;
        self.sizes().position(|free| (total += free, total >= count).1).map(|last| last + 1)
    }

    /// The free GPUs of the smallest of the `nodes` largest, if together they have `count`.
    fn smallest_of(&self, nodes: usize, count: usize) -> Option<usize> {
        let (taken, total, smallest) =
            self.sizes().take(nodes).fold((0, 0, 0), |(n, sum, _), free| (n + 1, sum + free, free));
        (taken == nodes && total >= count).then_some(smallest)
    }
}

/// `offers` is by position. Gives `None` if no `nodes` nodes have `count` free GPUs.
pub fn choose<'a>(layout: &'a Layout, offers: &[Offer], count: usize, nodes: usize) -> Option<Span<'a>> {
    let mut options = Vec::new();
    for level in layout.groups.chunk_by(|a, b| a.level == b.level) {
        if options.len() >= 2 {
            break;
        }
        let feasible = level.iter().filter(|group| group.nodes.len() >= nodes).filter_map(|group| {
            let members = group.nodes.iter().map(|node| &offers[*node as usize]);
            let smallest = Supply::of(members.clone()).smallest_of(nodes, count)?.min(count.div_ceil(nodes));
            let eligible = members.filter(|offer| usize::from(offer.free_count) >= smallest);
            Some((group, smallest, Merit::of(eligible, nodes)))
        });
        let mut feasible = feasible.collect_vec();
        for _ in 0..2 {
            options.extend(best_fit(feasible.iter().map(|option| option.2)).map(|best| feasible.remove(best)));
        }
    }
    let &(within, smallest, _) = options.first()?;

    // Nodes that cannot give an even share are used only when they must be, and then all larger ones are needed.
    let is_even = smallest * nodes >= count;
    let members = within.nodes.iter().map(|node| &offers[*node as usize]);
    let needed = members.clone().filter(|offer| !is_even && usize::from(offer.free_count) > smallest);
    let mut is_chosen = vec![false; offers.len()];
    let needed = needed.inspect(|offer| is_chosen[offer.position as usize] = true).count();
    let optional = members.clone().filter(|offer| usize::from(offer.free_count) >= smallest);
    let optional = optional.filter(|offer| !is_chosen[offer.position as usize]).collect_vec();
    gather(layout, &optional, 0, nodes - needed, &mut is_chosen);
    let chosen = members.filter(|offer| is_chosen[offer.position as usize]).collect_vec();
    let runner_up = options.get(1).map(|option| option.0).filter(|group| group.level == within.level);
    Some(Span { shares: share_evenly(&chosen, count), within, runner_up })
}

#[derive(Debug, Clone, Copy)]
struct Merit {
    /// Of the slowest node that would have to be used.
    rate: f32,
    free: usize,
}

impl Merit {
    fn of<'a>(offers: impl Iterator<Item = &'a Offer> + Clone, needed: usize) -> Self {
        let mut rates = offers.clone().map(|offer| offer.rate).collect_vec();
        let rate = *rates.select_nth_unstable_by(needed - 1, |a, b| b.total_cmp(a)).1;
        Self { rate, free: offers.map(|offer| usize::from(offer.free_count)).sum() }
    }
}

/// Of the fastest, the one with the least to spare, which leaves the larger ones whole.
fn best_fit(merits: impl Iterator<Item = Merit> + Clone) -> Option<usize> {
    let fastest = merits.clone().map(|merit| merit.rate).fold(0.0, f32::max);
    merits.map(|merit| (merit.rate < fastest * AS_GOOD, merit.free)).position_min()
}

/// Marks `needed` of `offers`, which are in the layout's order, in as few groups below `depth` as it can.
fn gather(layout: &Layout, offers: &[&Offer], depth: usize, mut needed: usize, is_chosen: &mut [bool]) {
    let step = |offer: &Offer| layout.paths[offer.position as usize].get(depth);
    if needed == 0 {
        return;
    }
    if needed == offers.len() || step(offers[0]).is_none() {
        let fast_enough = Merit::of(offers.iter().copied(), needed).rate;
        let fastest = offers.iter().map(|offer| offer.rate).fold(0.0, f32::max);
        let ranked =
            offers.iter().sorted_by_key(|offer| (offer.rate < fast_enough.min(fastest * AS_GOOD), offer.free_count));
        return ranked.take(needed).for_each(|offer| is_chosen[offer.position as usize] = true);
    }
    let parts = offers.chunk_by(|a, b| step(a) == step(b)).sorted_by_key(|part| Reverse(part.len())).collect_vec();
    for (place, part) in parts.iter().enumerate() {
        if part.len() >= needed {
            let enough = parts[place..].iter().take_while(|part| part.len() >= needed);
            let merits = enough.map(|part| Merit::of(part.iter().copied(), needed)).collect_vec();
            let best = place + best_fit(merits.into_iter()).unwrap_or(0);
            return gather(layout, parts[best], depth + 1, needed, is_chosen);
        }
        gather(layout, part, depth, part.len(), is_chosen);
        needed -= part.len();
    }
}

fn share_evenly(nodes: &[&Offer], count: usize) -> Vec<(usize, usize)> {
    let mut shares = nodes.iter().map(|offer| (offer.position as usize, 0)).collect_vec();
    let mut left = count;
    // Those that have the least go first, and of equals the last, so that an odd GPU goes to the first ranks.
    let by_size = (0..nodes.len()).sorted_by_key(|at| (nodes[*at].free_count, Reverse(*at)));
    for (done, at) in by_size.enumerate() {
        shares[at].1 = (left / (nodes.len() - done)).min(nodes[at].free_count.into());
        left -= shares[at].1;
    }
    shares
}
