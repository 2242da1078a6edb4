//! The nodes that a reason names.

use std::fmt;

/// The first few of some nodes, so that a reason stays small in a fleet of any size.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Names {
    first: Vec<String>,
    pub(super) total: usize,
}

impl Names {
    /// Keeps the first `most` names.
    pub fn first<'a>(most: usize, mut names: impl Iterator<Item = &'a str>) -> Self {
        let first: Vec<_> = names.by_ref().take(most).map(String::from).collect();
        Self { total: first.len() + names.count(), first }
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.first.join(", "))?;
        match self.total - self.first.len() {
            0 => Ok(()),
            rest => write!(f, " and {rest} more"),
        }
    }
}
