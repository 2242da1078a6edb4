//! The self-test: what it measures, what the measurements and a command's output mean, and what is
//! remembered of them. `slot::self_test` decides when one is due.

mod bandwidth;
pub mod command;
mod copies;
pub mod cuda_error;
pub mod judge;
pub mod measurement;
pub mod record;
pub mod result;
pub mod settings;
pub mod subject;
