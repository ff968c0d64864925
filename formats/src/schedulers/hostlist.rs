//! Slurm's short form for many node names.

use itertools::Itertools;

/// Slurm refuses a range of over 65,536 names, and reads numbers into 64 bits.
const LONGEST_RUN: u64 = 65_536;
const MOST_DIGITS: usize = 18;

/// Such as `login,n[1-3,7]`. Leading zeros are kept.
pub fn hostlist<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let split = |name: &'a str| {
        let (stem, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        if stem.is_empty() || !(1..=MOST_DIGITS).contains(&digits.len()) { (name, "") } else { (stem, digits) }
    };
    let mut names = names.into_iter().map(split).collect_vec();
    names.sort_unstable_by_key(|&(stem, digits)| (stem, digits.len(), digits));
    let families = names.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty());
    let write = |family: &[(&str, &str)]| match family {
        [(stem, digits)] => format!("{stem}{digits}"),
        _ => format!("{}[{}]", family[0].0, ranges(family.iter().map(|(_, digits)| *digits))),
    };
    families.map(write).join(",")
}

fn ranges<'a>(numbers: impl Iterator<Item = &'a str>) -> String {
    let value = |digits: &str| digits.parse::<u64>().unwrap_or_default();
    let runs = numbers.map(|digits| (digits, digits)).coalesce(|(first, last), (next, _)| {
        // Slurm pads every number of a range to the width of the first.
        let follows = next == format!("{:0width$}", value(last) + 1, width = first.len());
        if follows && value(next) - value(first) < LONGEST_RUN {
            Ok((first, next))
        } else {
            Err(((first, last), (next, next)))
        }
    });
    runs.map(|(first, last)| if first == last { first.to_owned() } else { format!("{first}-{last}") }).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_folded_and_padding_is_kept() {
        assert_eq!(hostlist(["n10", "n9", "n", "n1", "login", "n2", "a7"]), "a7,login,n,n[1-2,9-10]");
        assert_eq!(hostlist(["n08", "n09", "n10", "n7"]), "n[7,08-10]");
        assert_eq!(hostlist(["r1n1", "r1n2", "r2n1", "12", "13"]), "12,13,r1n[1-2],r2n1");
    }
}
