//! Tells whether the lines of an output agree, as on which device they are about.

use std::collections::BTreeSet;

/// The one distinct value among `values`. `None` if there are none, or several.
pub fn only<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut distinct = BTreeSet::from_iter(values);
    if distinct.len() == 1 { distinct.pop_first() } else { None }
}
