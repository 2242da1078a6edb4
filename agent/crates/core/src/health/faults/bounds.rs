//! Keeps the record small. Warnings and fatal faults have limits of their own, so no warning can
//! push out a fatal fault, and one boot can take only a share, so neither can a storm.

use super::fault::Fault;
use super::symptoms::is_same_kind;

pub(super) const MAX_WARNINGS: usize = 128;
pub(super) const MAX_FATAL: usize = 384;
pub(super) const MAX_FATAL_PER_BOOT: usize = 96;

/// Returns whether `new` may be added. No open fault is dropped for it, since that one would be
/// recorded again by the next pass.
pub(super) fn make_room(faults: &mut Vec<Fault>, new: &Fault) -> bool {
    let is_warning = |fault: &Fault| !fault.is_fatal();
    let is_of_same_boot = |fault: &Fault| fault.is_fatal() && fault.boot_id == new.boot_id;
    if is_warning(new) {
        return has_room(faults, is_warning, MAX_WARNINGS) || drop_oldest(faults, is_warning);
    }
    if !has_room(faults, is_of_same_boot, MAX_FATAL_PER_BOOT) {
        return merge_oldest(faults, is_of_same_boot);
    }
    has_room(faults, Fault::is_fatal, MAX_FATAL)
        || merge_oldest(faults, Fault::is_fatal)
        || drop_oldest(faults, |fault| fault.is_fatal() && fault.replaced)
        || drop_oldest(faults, Fault::is_fatal)
}

fn has_room(faults: &[Fault], is_selected: impl Fn(&Fault) -> bool, limit: usize) -> bool {
    faults.iter().filter(|fault| is_selected(fault)).count() < limit
}

fn drop_oldest(faults: &mut Vec<Fault>, is_selected: impl Fn(&Fault) -> bool) -> bool {
    let oldest = faults.iter().position(|fault| !fault.is_open() && is_selected(fault));
    oldest.map(|index| faults.remove(index)).is_some()
}

/// Makes one entry of the two oldest that have ended and are the same fault on the same part.
fn merge_oldest(faults: &mut Vec<Fault>, is_selected: impl Fn(&Fault) -> bool) -> bool {
    let ended: Vec<_> = faults
        .iter()
        .enumerate()
        .filter(|(_, fault)| !fault.is_open() && is_selected(fault))
        .collect();
    let pair = ended.iter().enumerate().find_map(|(position, &(first, earlier))| {
        let mut rest = ended.iter().skip(position + 1);
        let &(second, later) = rest.find(|(_, later)| can_merge(earlier, later))?;
        let merged = Fault {
            first_seen: earlier.first_seen,
            count: earlier.count.saturating_add(later.count),
            occurrences: earlier.occurrences.saturating_add(later.occurrences),
            ..later.clone()
        };
        Some((first, second, merged))
    });
    let Some((first, second, merged)) = pair else { return false };
    faults.remove(second);
    faults.splice(first..=first, [merged]);
    true
}

fn can_merge(one: &Fault, other: &Fault) -> bool {
    is_same_kind(one.key(), other.key())
        && (&one.device, one.part.id()) == (&other.device, other.part.id())
        && (one.repeat_accepted, one.caused_by_job) == (other.repeat_accepted, other.caused_by_job)
}
