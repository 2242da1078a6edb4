//! The schedule: which node goes next, and when.
//!
//! `order` sorts the nodes that have work, `queue` picks the few that are to prepare, `delivery`
//! gives them their Rollouts, and `grants` gives them slots as room comes free. `admission` is the
//! one test for room, which the grants, the queue and the dry run all use.
//!
//! Nothing here can break the budget, because the protocol checks each slot against the limits.

pub mod admission;
pub mod batches;
mod canary_batch;
pub mod delivery;
mod displacement;
pub mod grants;
mod new_faults;
pub mod order;
pub mod queue;
pub mod requests;
pub mod scheduler;
pub mod stops;
