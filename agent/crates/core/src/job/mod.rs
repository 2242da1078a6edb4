//! One node's maintenance: what is stored, and how it moves on.
//!
//! Read [`journal`] (the stored state) and [`slot_state`] first. [`plan`] turns a Rollout into a
//! job, [`lifecycle`] picks the next [`transition`], and the transition changes the journal. The
//! engine in `nodekeeper-node` runs that loop, and writes each transition down before acting on it.

pub mod commands;
pub mod done;
pub mod dry_run;
mod ending;
pub mod event;
mod failure;
pub mod journal;
pub mod lifecycle;
pub mod mask;
pub mod observation;
pub mod plan;
pub mod probing;
pub mod programs;
mod progress;
pub mod quarantine;
pub mod quarantine_state;
mod queue;
mod replan;
pub mod requests;
pub mod secrets;
pub mod self_tests;
pub mod settings;
pub mod slot_state;
mod tasks;
pub mod transition;
pub mod view;
pub mod wait;
