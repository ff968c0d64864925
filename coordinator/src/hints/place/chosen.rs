//! One node's part of an answer.

use std::borrow::Cow;
use std::sync::OnceLock;

use itertools::Itertools;
use lanemap_model::{CpuSet, GpuIndex, Route};
use lanemap_proto::v1::{self, Pattern};

use crate::fleet::Node;
use crate::hints::affinity::rank;
use crate::hints::cores;
use crate::hints::evidence::Grounds;
use crate::hints::search::Choice;
use crate::hints::selection::visible;

#[derive(Debug)]
pub struct Chosen {
    pub choice: Choice,
    pattern: Pattern,
    /// For a job that may use every CPU. Working these out is most of the cost of a job on many nodes.
    unconfined: OnceLock<Ranks>,
}

#[derive(Debug, Clone, Default)]
pub struct Ranks {
    pub ranks: Vec<v1::Rank>,
    pub notes: Vec<String>,
    pub grounds: Grounds,
}

impl Chosen {
    pub fn new(choice: Choice, pattern: Pattern) -> Self {
        Self { choice, pattern, unconfined: OnceLock::new() }
    }

    /// `node` must have the map that the choice was made from.
    pub fn ranks(&self, node: &Node, allowed: Option<&CpuSet>) -> Cow<'_, Ranks> {
        match allowed {
            None => Cow::Borrowed(self.unconfined.get_or_init(|| self.work_out(node, None))),
            Some(_) => Cow::Owned(self.work_out(node, allowed)),
        }
    }

    fn work_out(&self, node: &Node, allowed: Option<&CpuSet>) -> Ranks {
        let (gpus, map) = (&self.choice.gpus, &node.map);
        let cpus = cores::assign(map, gpus.iter().copied().collect(), visible(&map.report.machine), allowed, true);
        let mut part = Ranks::default();
        part.ranks = gpus.iter().map(|gpu| rank(node, *gpu, &cpus[usize::from(*gpu)], &mut part.notes)).collect();
        let route = |(from, to): (&GpuIndex, &GpuIndex)| match self.pattern == Pattern::Host || from == to {
            true => Route::new(map.graph.home_memory(*to), *to),
            false => Route::new(*from, *to),
        };
        part.grounds.add(&map.report, self.choice.basis, gpus.iter().circular_tuple_windows().map(route));
        part
    }
}
