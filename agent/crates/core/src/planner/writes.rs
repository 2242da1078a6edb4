//! What a plan asks the controller to do.

use std::collections::BTreeMap;

use super::cordon::Cordon;
use super::drain::arrivals::PodsFound;
use super::power::tasks::{Action, SlotId};
use super::taints::Taint;
use crate::model::ledger::Ledger;
use crate::model::node_state::Spec;
use crate::model::revision::{Promotion, Record};
use crate::model::selection::Drain;

pub struct Orders {
    /// The most urgent write comes first.
    pub writes: Vec<Write>,
    /// The nodes that are cordoned and are to be emptied and kept empty, by grant number.
    pub drains: BTreeMap<u64, DrainOrder>,
    /// What is to be done to the BMC of each slot's node.
    pub power: BTreeMap<SlotId, Action>,
}

/// A compare-and-swap on one object, against the version that the plan was made from.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Write {
    /// Replaces the ledger.
    Ledger(Box<Ledger>),
    /// Replaces the spec of the NodeState.
    Spec { node: String, spec: Box<Spec> },
    /// Sets the Node's cordon and our annotations.
    Cordon { node: String, cordon: Cordon },
    /// Replaces all of the Node's taints.
    Taints { node: String, taints: Vec<Taint> },
    /// Sets the Node's condition to `Unknown`.
    Silent { node: String },
    /// Takes the condition off the Node.
    NoCondition { node: String },
    /// Deletes the NodeState.
    Forget { node: String },
    /// Changes the record of one revision of a Rollout.
    Revision { rollout: String, number: u64, change: RevisionChange },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum RevisionChange {
    /// Fails if another controller has recorded a revision with this number.
    Create(Box<Record>),
    SetPromotion(Promotion),
    Delete,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DrainOrder {
    pub node: String,
    pub settings: Drain,
    /// What the Node has recorded of its pods since it was cordoned.
    pub recorded: Option<PodsFound>,
}

impl DrainOrder {
    /// Whether a drain that runs under `earlier` can go on under this order, and its report stands.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.node == earlier.node && self.settings == earlier.settings
    }
}
