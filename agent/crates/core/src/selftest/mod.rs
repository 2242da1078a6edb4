//! The self-test: what its measurements and its commands' output mean, and when one is due.

pub mod command;
pub mod result;
pub mod subject;
