//! Sets of logical CPUs, in the kernel's list form.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use smallvec::SmallVec;

use crate::text::{ParseError, serde_as_text};

/// Kernel CPU numbers, held as sorted inclusive runs that never touch.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CpuSet(SmallVec<[(u16, u16); 4]>);

impl CpuSet {
    fn from_runs(runs: impl IntoIterator<Item = (u16, u16)>) -> Self {
        let mut runs: SmallVec<[(u16, u16); 4]> = runs.into_iter().collect();
        runs.sort_unstable();
        let joined = runs
            .into_iter()
            .coalesce(|a, b| if b.0 <= a.1.saturating_add(1) { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) });
        Self(joined.collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> + '_ {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|&(first, last)| usize::from(last - first) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u16> {
        self.0.first().map(|run| run.0)
    }

    pub fn contains(&self, cpu: u16) -> bool {
        self.0.get(self.0.partition_point(|run| run.1 < cpu)).is_some_and(|run| run.0 <= cpu)
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let overlaps = self.0.iter().flat_map(|a| {
            let reaching = &other.0[other.0.partition_point(|b| b.1 < a.0)..];
            reaching.iter().take_while(move |b| b.0 <= a.1).map(move |b| (a.0.max(b.0), a.1.min(b.1)))
        });
        Self(overlaps.collect())
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::from_runs(sets.into_iter().flat_map(|set| set.0.iter().copied()))
    }
}

impl FromIterator<u16> for CpuSet {
    fn from_iter<I: IntoIterator<Item = u16>>(cpus: I) -> Self {
        Self::from_runs(cpus.into_iter().map(|cpu| (cpu, cpu)))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run =
            |&(first, last): &(u16, u16)| if first == last { first.to_string() } else { format!("{first}-{last}") };
        f.pad(&self.0.iter().map(run).join(","))
    }
}

impl FromStr for CpuSet {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let run = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some((first.parse().ok()?, last.parse().ok()?)).filter(|(first, last)| first <= last)
        };
        let runs: Option<SmallVec<[_; 4]>> = text.trim().split_terminator(',').map(run).collect();
        runs.map(Self::from_runs).ok_or_else(|| ParseError::new(text, "a CPU list such as 0-23,48-71"))
    }
}

serde_as_text!(CpuSet);

#[cfg(test)]
mod tests {
    use super::*;

    fn set(text: &str) -> CpuSet {
        text.parse().unwrap()
    }

    #[test]
    fn lists_are_sorted_and_joined() {
        assert_eq!(set("48-71,3,0-2,4-23\n").to_string(), "0-23,48-71");
        assert_eq!(set("0-65535").len(), 65536);
        assert!(set("").is_empty());
        assert!("3-1".parse::<CpuSet>().is_err());
    }

    #[test]
    fn set_operations() {
        assert_eq!(set("0-23,48-71").intersection(&set("2,20-50,90")), set("2,20-23,48-50"));
        assert_eq!(CpuSet::union([&set("0-3"), &set("4,9")]), set("0-4,9"));
        assert!(set("0-3,9").contains(9) && !set("0-3,9").contains(4));
    }
}
