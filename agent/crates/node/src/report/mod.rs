//! The I/O of a report for a vendor: [`gather`] reads what it holds, and [`archive`] packs it.

pub mod archive;
pub mod gather;
