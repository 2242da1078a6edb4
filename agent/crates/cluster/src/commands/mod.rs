//! Carries out `agent fleet` commands that change something or ask a node.
//!
//! The same code runs in two places. A user with the rights to make the writes runs it in the command
//! line client, and so needs no controller. For any other user the controller runs it. Either way a
//! `FleetCommand` is created first, and is the record.
//!
//! | File | Owns |
//! |---|---|
//! | `submit` | the client's side: who carries a command out, and the wait for it |
//! | `serve` | the controller's side, and the deletion of old records and answers |
//! | `run` | what each command does, and the right that it takes |
//! | `read` | the fleet, and the nodes that a selector picks |
//! | `steer` | the writes to Rollouts, NodeStates and the ledger |
//! | `revise` | promotions and rollbacks |
//! | `uninstall` | the freeze of the ledger, and the removal of what we put on Nodes |
//! | `calls` | calls to nodes, and their answers |
//! | `record` | the `FleetCommand` object |

pub mod calls;
pub mod read;
pub mod record;
mod revise;
mod run;
pub(crate) mod serve;
mod steer;
pub mod submit;
pub mod uninstall;
