//! The slot protocol: the controller's half of the promise that the budget holds.
//!
//! To check that promise, read this folder. The schedule chooses who goes next, but it can add a
//! slot only through `ledger::Draft::grant`, and can take back only a slot that is not claimed, with
//! `context::Context::displace`. A mistake there makes nodes wait, but does not take too many out.
//!
//! # The life of a slot
//!
//! ```text
//! ledger: grant -> Node: cordon -> NodeState: deliver, drained
//!   -> (the agent claims, works, reboots, verifies)
//!   -> NodeState: close -> Node: uncordon -> ledger: remove
//! ```
//!
//! # Why the budget holds
//!
//! 1. **Every slot is in one object, the ledger.** A slot is added only if every limit has room for
//!    it beside all the others (`limits`). The write is a compare-and-swap, so a controller that has
//!    an old copy of the ledger adds nothing.
//! 2. **A node starts work only under a grant that is in the ledger.** A grant is delivered to the
//!    NodeState once it has been read back from the ledger (`nodes`), and the agent claims it there
//!    before its first step.
//! 3. **A slot leaves the ledger only after its number is closed on the NodeState** (`ledger`). The
//!    claim and the close are compare-and-swaps on that one object, so one of them sees the other: a
//!    claimed grant is not taken back, and a closed number is never delivered or claimed. The one
//!    exception is a slot whose NodeState or Node is gone. It leaves only by being set aside, or, if
//!    its Node is gone, when an operator has it forgotten ([`edits::set_aside`], or the Rollout's
//!    `forgetDeletedNodes`).
//! 4. **A claimed number is closed only when the node is verified and back, or is set aside**
//!    (`holders`, `service`). A reboot, a taint, silence, a failure, a deleted Rollout and a Node that
//!    registers again all keep the slot, and a slot counts under the labels that its node had at the
//!    grant as well as under today's.
//! 5. **A lost ledger is rebuilt before anything is granted.** Numbers only rise, so a number on a
//!    Node or NodeState that the ledger has not reached gives the loss away (`recovery`).
//!
//! Each write of a plan follows from what has already been *read*, never from another write of the
//! same plan. Any of them may therefore fail, come late or come from a second controller.
//! This crate's `tests/model_check.rs` checks this over every interleaving on two nodes, and
//! `tests/fleet_simulation` over random runs of the whole system.
//!
//! # What the argument takes from elsewhere
//!
//! - The size of a limit comes from `planner::validated` and `planner::counts`, and whether a node is
//!   down from `availability::is_unavailable`.
//! - The agent's claim and its `under_way` flag come from `slot::kubernetes` and `slot::report`.
//! - The compare-and-swap is made in the cluster crate, by `controller/write.rs`.
//!
//! Operators change the ledger through [`edits`] and [`uninstall`].

pub(super) mod context;
pub mod edits;
pub(super) mod holders;
pub(super) mod ledger;
pub(super) mod limits;
pub(super) mod nodes;
mod quarantined;
pub(super) mod recovery;
pub(super) mod service;
pub mod uninstall;
