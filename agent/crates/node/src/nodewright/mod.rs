//! Runs packages that were written for NodeWright, formerly Skyhook. Their format is in
//! [`nodekeeper_core::model::package::nodewright`].
//!
//! The runner in [`mode`] has two callers. Under NodeWright's operator it is `agent nodewright`, in
//! [`operated`]. Under our daemon each stage of such a package calls it through [`hosted`], so the
//! lifecycle sees only ordinary steps.

pub(crate) mod config;
mod copy;
#[cfg(test)]
mod fuzz;
pub mod hosted;
mod interrupt;
pub mod mode;
pub mod operated;
mod records;
