//! The errors that the kernel and its drivers have logged in this boot.
//!
//! [`parse`] turns a record into an [`error::LoggedError`], [`counts`] keeps a count of each, and
//! `rules` turns those into findings. To recognise another line, add a rule to `table`. To classify
//! another Xid, add it to `codes.rs`.

pub mod batch;
pub mod class;
mod codes;
pub mod counts;
pub mod devices;
pub mod error;
pub mod excerpt;
pub mod facts;
#[cfg(test)]
mod fuzz;
pub mod parse;
mod report;
mod rule;
pub(super) mod rules;
mod stored;
mod table;
mod template;
mod xid;
