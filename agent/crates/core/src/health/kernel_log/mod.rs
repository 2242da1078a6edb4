//! The errors that the GPU and NIC drivers have written to the kernel log in this boot.
//!
//! [`parse`] turns a record into an [`error::LoggedError`], [`counts`] keeps a count of each, and
//! `rules` turns those into findings. To classify another Xid, add it to the table in `codes.rs`.

pub mod class;
mod codes;
pub mod counts;
pub mod error;
pub mod facts;
#[cfg(test)]
mod fuzz;
pub mod parse;
pub(super) mod rules;
