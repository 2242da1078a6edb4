//! Carries a node through a Rollout's stages, across restarts and reboots.
//!
//! The pure half: [`journal`] is the state, [`plan`] turns a Rollout into a job, [`lifecycle`]
//! decides the next move, [`transition`] makes it, and [`intake`] answers people's requests.
//! The [`engine`] runs them against the [`store`] and each [`step`].

pub mod event;
pub mod intake;
pub mod journal;
pub mod lifecycle;
pub mod observation;
pub mod plan;
pub mod queue;
pub mod requests;
pub mod settings;
pub mod transition;
pub mod view;
pub mod waiting;
