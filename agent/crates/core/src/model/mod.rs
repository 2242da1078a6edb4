//! The nouns that every other part shares: documents, cluster objects, findings, names and times.

pub mod argv;
pub mod author;
pub mod budget;
pub mod check;
pub mod condition;
pub mod document;
pub mod done;
pub mod fault_summary;
pub mod finding;
pub mod hold;
pub mod job_kind;
pub mod ledger;
pub mod link;
pub mod names;
pub mod node_state;
pub mod package;
pub mod period;
pub mod pod;
pub mod quarantine;
pub mod rollout;
pub mod rollout_status;
pub mod selection;
pub mod sources;
pub mod strategy;
pub mod time;
pub mod wait;
