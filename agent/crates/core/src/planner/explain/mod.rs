//! What an operator sees: statuses, the dry run, and the views behind `agent fleet`.
//!
//! Each view is a function of the Fleet that returns a serialisable value, so that a terminal and a
//! web page can show the same facts.

pub mod alerts;
pub mod budget_status;
pub mod capacity;
pub mod dry_run;
mod failure;
pub mod faults;
pub mod holds;
pub mod node_history;
pub mod out_of_service;
pub mod overview;
mod power;
pub mod progress;
pub mod queue_place;
pub mod resume;
pub mod revisions;
pub mod rollout_status;
pub mod run;
pub mod selectors;
pub mod self_test;
pub mod silence;
pub mod slots;
pub mod startup_taint;
pub mod stored_status;
pub mod timeline;
pub mod versions;
pub mod watch;
pub mod why;
