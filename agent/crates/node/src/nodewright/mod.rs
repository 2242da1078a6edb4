//! NodeWright, formerly Skyhook: running its packages, its agent's command line and files, and its
//! resources. The format of a package is in [`crate::package::nodewright`].
//!
//! One package runner serves twice. Under NodeWright's operator it is `agent nodewright`. Under our
//! daemon it is what each stage of such a package calls, so the lifecycle sees only ordinary steps.

pub mod config;
pub mod copy;
#[cfg(test)]
mod fuzz;
pub mod hosted;
pub mod import;
pub mod interrupt;
pub mod mode;
pub mod operated;
pub mod records;
