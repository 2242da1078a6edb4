//! What a running self-test is doing, for a terminal or a step's log.

use std::fmt;

use nodekeeper_core::model::names::Name;
use nodekeeper_core::selftest::measurement::Case;

pub type OnProgress<'a> = &'a dyn Fn(Progress<'_>);

#[derive(Clone, Copy)]
pub enum Progress<'a> {
    Starting,
    Case { case: Case, done: usize, total: usize },
    Command(&'a Name),
}

impl fmt::Display for Progress<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => f.write_str("starting CUDA"),
            Self::Case { case, done, total } => write!(f, "[{}/{total}] {case}", done + 1),
            Self::Command(name) => write!(f, "running the command {name}"),
        }
    }
}
