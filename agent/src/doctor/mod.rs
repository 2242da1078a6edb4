//! Checks whether a node or a cluster is set up so that nodekeeper can do its work.
//!
//! In [`node`] and in [`cluster`], `gather` reads facts and changes nothing, and `judge` is pure and
//! turns the facts into the rows of a [`report`].

#[cfg(feature = "remote")]
pub mod cluster;
pub mod node;
pub mod report;
