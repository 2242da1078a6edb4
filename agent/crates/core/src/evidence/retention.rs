//! Which evidence to delete. Each boot has a limit of its own, so that a storm costs no other boot
//! its evidence. So has each rank of boots, so that lesser faults never push out worse ones.

use super::Rank;
use crate::model::time::BootId;

const MAX_IN_A_BOOT: usize = 6;

const fn max_boots(rank: Rank) -> usize {
    match rank {
        Rank::Logged => 16,
        Rank::Fatal => 8,
        Rank::Warning | Rank::NoFault => 3,
    }
}

pub struct Stored {
    /// Later evidence has a higher number, whatever the wall clock does.
    pub number: u64,
    pub boot: BootId,
    pub rank: Rank,
}

/// The numbers to delete. `stored` is oldest first, and its last is always kept.
pub fn surplus(stored: &[Stored]) -> Vec<u64> {
    let mut surplus = Vec::new();
    let mut later_boots = Vec::new();
    for boot in stored.chunk_by(|a, b| a.boot == b.boot).rev() {
        let rank = boot.iter().map(|stored| stored.rank).max().unwrap_or_default();
        if later_boots.iter().filter(|later| **later == rank).count() < max_boots(rank) {
            surplus.extend(surplus_of_boot(boot));
        } else {
            surplus.extend(boot.iter().map(|stored| stored.number));
        }
        later_boots.push(rank);
    }
    surplus
}

/// Of the lowest rank, the middle goes first: the start shows the cause, and the end the outcome.
fn surplus_of_boot(boot: &[Stored]) -> Vec<u64> {
    let mut candidates: Vec<_> = boot.iter().collect();
    candidates.pop();
    candidates.sort_by_key(|stored| stored.rank);
    let mut surplus = Vec::new();
    while candidates.len() >= MAX_IN_A_BOOT {
        let lowest = candidates.chunk_by(|a, b| a.rank == b.rank).next().map_or(0, <[_]>::len);
        surplus.push(candidates.remove(lowest / 2).number);
    }
    surplus
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    /// The numbers that are left after evidence of each boot and rank is saved in turn.
    fn kept(saves: impl IntoIterator<Item = (u32, Rank)>) -> Vec<u64> {
        let mut stored = Vec::new();
        for (number, (boot, rank)) in (1..).zip(saves) {
            stored.push(Stored { number, boot: BootId(boot.to_string()), rank });
            let surplus = surplus(&stored);
            stored.retain(|stored| !surplus.contains(&stored.number));
        }
        stored.iter().map(|stored| stored.number).collect()
    }

    #[test]
    fn a_storm_keeps_its_start_and_its_end_and_leaves_other_boots_alone() {
        let saves = [(1, Rank::Fatal)].into_iter().chain(repeat_n((2, Rank::Logged), 99));
        assert_eq!(kept(saves), [1, 2, 3, 4, 98, 99, 100]);
    }

    #[test]
    fn lesser_faults_do_not_push_out_a_logged_one_of_the_same_boot() {
        let lesser = || repeat_n((1, Rank::Fatal), 20);
        assert!(kept(lesser().chain([(1, Rank::Logged)]).chain(lesser())).contains(&21));
    }

    #[test]
    fn boots_push_out_only_the_oldest_of_their_own_rank() {
        let later = (3..=100).map(|boot| (boot, Rank::Warning));
        let saves = [(1, Rank::Logged), (2, Rank::Fatal)].into_iter().chain(later);
        assert_eq!(kept(saves), [1, 2, 98, 99, 100]);
        assert_eq!(kept((1..=20).map(|boot| (boot, Rank::Logged))), (5..=20).collect::<Vec<_>>());
    }
}
