//! How a node gets its work and its slot, and who drains it.
//!
//! The engine knows only the [`coordinator`] trait. These modules hold the rules behind it:
//!
//! | Module | Decides |
//! |---|---|
//! | [`standalone`] | the slot of a node on its own |
//! | [`kubernetes`], [`report`] | the agent's half of the slot protocol, and the status that it writes |
//! | [`fault_report`] | the summary of the fault record in that status |
//! | [`events`] | which changes of that status get a Kubernetes Event |
//! | [`pruned`] | what the agent has reported, when an older CRD drops a part of it |
//! | [`fleet_lock`] | the slot from a FleetLock server |
//! | [`slurm_node`], [`slurm`] | how Slurm shows a node, and what to tell Slurm |
//! | [`slurm_request`], [`slurm_drain`] | what to ask Slurm and how often, and which moves its answer allows |
//! | [`slurm_script`] | whether a Prolog refuses a job |
//! | [`fault_drain`] | whether the controller lets a faulty host drain itself in Slurm |
//! | [`requests`], [`self_test`] | when the node requests a repair, a reboot or a self-test |
//! | [`quarantine`] | when the node quarantines itself, and when that ends without a release |
//! | [`hold`] | that nothing begins during an operator's hold |

pub mod coordinator;
pub mod events;
pub mod fault_drain;
pub mod fault_report;
pub mod fleet_lock;
pub mod hold;
pub mod kubernetes;
pub mod pruned;
pub mod quarantine;
pub mod report;
pub mod requests;
pub mod self_test;
pub mod slurm;
pub mod slurm_drain;
pub mod slurm_node;
pub mod slurm_request;
pub mod slurm_script;
pub mod standalone;
