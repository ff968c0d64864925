//! Slurm's short form for lists of names, such as `rack[1-2]n[01-18,20],login`.

use itertools::iproduct;

use crate::read::limits;

const LONGEST_NAME: usize = 253;

/// Expands a list, taking its names from `budget`. A list that is over budget is refused before any of it is built.
pub(super) fn expand(list: &str, budget: &mut usize) -> Result<Vec<String>, String> {
    let mut in_brackets = false;
    let patterns = list.split(|c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        c == ',' && !in_brackets
    });
    let mut names = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        let malformed = || format!("\"{pattern:.80}\" is not a host list such as n[01-18,20]");
        let (parts, suffix) = parts(pattern).ok_or_else(malformed)?;
        let count = |ranges: &[Range]| ranges.iter().fold(0, |sum: usize, range| sum.saturating_add(range.len()));
        let total = parts.iter().fold(1, |total: usize, (_, ranges)| total.saturating_mul(count(ranges)));
        let over = || format!("the host lists name more than the limit of {}", limits::NETWORK_NAMES);
        *budget = budget.checked_sub(total).ok_or_else(over)?;

        let mut stems = vec![String::new()];
        for (text, ranges) in &parts {
            let numbers: Vec<String> = ranges.iter().flat_map(Range::numbers).collect();
            stems = iproduct!(&stems, &numbers).map(|(stem, number)| format!("{stem}{text}{number}")).collect();
        }
        names.extend(stems.into_iter().map(|stem| stem + suffix));
    }
    Ok(names)
}

struct Range {
    first: u32,
    last: u32,
    /// The first number's leading zeros set the width of all.
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let range = Self { first: first.parse().ok()?, last: last.parse().ok()?, width: first.len() };
        (range.first <= range.last && range.width <= 10).then_some(range)
    }

    fn len(&self) -> usize {
        (self.last - self.first) as usize + 1
    }

    fn numbers(&self) -> impl Iterator<Item = String> {
        (self.first..=self.last).map(|number| format!("{number:00$}", self.width))
    }
}

/// The text before a bracket, and the ranges in it.
type Bracket<'a> = (&'a str, Vec<Range>);

/// Each bracket, and the text after the last.
fn parts(pattern: &str) -> Option<(Vec<Bracket<'_>>, &str)> {
    const MOST_BRACKETS: usize = 8;
    let (mut parts, mut rest, mut length) = (Vec::new(), pattern, 0);
    while let Some((text, bracket)) = rest.split_once('[') {
        let (ranges, after) = bracket.split_once(']').filter(|_| !text.contains(']') && parts.len() < MOST_BRACKETS)?;
        parts.push((text, ranges.split(',').map(Range::parse).collect::<Option<_>>()?));
        (rest, length) = (after, length + text.len());
    }
    (!rest.contains(']') && length + rest.len() <= LONGEST_NAME).then_some((parts, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_padding_and_multiply() {
        let names = expand("r[1-2]_n[09-10,7]x,login", &mut 7).unwrap();
        assert_eq!(names, ["r1_n09x", "r1_n10x", "r1_n7x", "r2_n09x", "r2_n10x", "r2_n7x", "login"]);
    }

    #[test]
    fn malformed_and_huge_lists_are_refused() {
        for list in ["n[1", "n1]", "n[2-1]", "n[]", "n[a]", "n[0-4000000000]", "n[1-999][1-999][1-999]"] {
            assert!(expand(list, &mut 1000).is_err(), "{list}");
        }
    }
}
