//! Slurm's notation for many hosts: `hpc-[001-032,040],login`.

use std::str::FromStr;

use super::names::Name;

/// As many nodes as one Rollout may select. A typo in a range must not fill the memory.
pub const MAX_HOSTS: usize = 10_000;
/// No name has room for more digits, and `format!` panics at a width above 65,535.
const MAX_DIGITS: usize = 253;

/// The names that a host list stands for, in its order. A plain name is a list of one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostList {
    pub names: Vec<Name>,
    /// It was written as one name, with no comma or range.
    pub is_one_name: bool,
}

impl FromStr for HostList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut in_brackets = false;
        let patterns = text.split(|c| {
            in_brackets = (in_brackets || c == '[') && c != ']';
            c == ',' && !in_brackets
        });
        let mut names = Vec::new();
        for pattern in patterns {
            for name in expand(pattern)? {
                names.push(Name::try_from(name)?);
            }
            within_limit(names.len())?;
        }
        Ok(Self { names, is_one_name: !text.contains([',', '[']) })
    }
}

/// Expands each pair of brackets in `pattern`, the last one fastest.
fn expand(pattern: &str) -> Result<Vec<String>, String> {
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((text, opened)) = rest.split_once('[') {
        let (ranges, after) = opened.split_once(']').ok_or("a `[` has no `]`")?;
        let numbers = numbers(ranges)?;
        within_limit(names.len() * numbers.len())?;
        names = (names.iter())
            .flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}")))
            .collect();
        rest = after;
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// The numbers of `1-3,07`. As in Slurm, the start of a range sets how many digits each one has.
fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        if width > MAX_DIGITS {
            return Err(format!("a number in a host list may have at most {MAX_DIGITS} digits"));
        }
        let bounds = first.parse::<u32>().ok().zip(last.parse::<u32>().ok());
        let (first, last) = bounds
            .filter(|(first, last)| first <= last)
            .ok_or_else(|| format!("`{range}` is not a number, or a rising range such as 01-32"))?;
        numbers
            .extend((first..=last).take(MAX_HOSTS + 1).map(|number| format!("{number:0width$}")));
        within_limit(numbers.len())?;
    }
    Ok(numbers)
}

fn within_limit(hosts: usize) -> Result<(), String> {
    if hosts > MAX_HOSTS {
        return Err(format!("a host list may name at most {MAX_HOSTS} hosts"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::join;

    #[test]
    fn lists_expand_as_scontrol_show_hostnames_does() {
        for (list, names) in [
            ("gpu-07", "gpu-07"),
            ("hpc-[008-011]", "hpc-008 hpc-009 hpc-010 hpc-011"),
            ("n[9-10,03],login", "n9 n10 n03 login"),
            ("r[1-2]n[1,5]", "r1n1 r1n5 r2n1 r2n5"),
            // Slurm 22.05 refuses text after the last bracket, which a Node's name often has.
            ("n[01-2].example", "n01.example n02.example"),
        ] {
            assert_eq!(join(list.parse::<HostList>().unwrap().names, " "), names);
        }
    }

    #[test]
    fn a_number_too_wide_for_any_name_is_refused() {
        let error = format!("n[{}1]", "0".repeat(70_000)).parse::<HostList>().unwrap_err();
        assert_eq!(error, "a number in a host list may have at most 253 digits");
    }

    #[test]
    fn a_typo_is_refused_and_never_stands_for_other_hosts() {
        let huge = ["n[1-4000000000]", "n[1-200]x[1-200]", "n[1-9000],m[1-9000]"];
        for list in
            ["", "a,", "n[", "n]", "n[]", "n[3-1]", "n[a-c]", "n[[1]]", "../a"].iter().chain(&huge)
        {
            assert!(list.parse::<HostList>().is_err(), "{list}");
        }
    }
}
