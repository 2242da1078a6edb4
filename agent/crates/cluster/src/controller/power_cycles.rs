//! The tasks that check BMCs, power-cycle nodes and turn them on again.
//!
//! They are not aborted when the Lease is lost. A task that has turned a node off goes on to turn it on,
//! even while the API server is away.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use nodekeeper_core::model::argv::Argv;
use nodekeeper_core::model::power_cycle::{CycleState, Outcome};
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::power::START_WITHIN;
use nodekeeper_core::planner::power::tasks::{Action, SlotId, Tasks};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use crate::cache::Changed;
use crate::clock;
use crate::power::command;
use crate::power::config::{Entry, PowerConfig, Redfish};
use crate::power::redfish::{self, System};
use crate::power::sequence::{self, outcome};

const NO_ENTRY: &str = "the leader's --power-config has no Redfish entry for the node";
/// A failed check uses up the slot's power cycle, so a busy BMC is asked again.
const READS_OF_A_CHECK: u32 = 3;
const PAUSE_BETWEEN_READS: Duration = Duration::from_secs(5);

/// The end of one of the tasks.
pub enum Update {
    Checked(SlotId, Result<Switch, String>),
    Ended(SlotId, Outcome),
}

/// All that a power cycle needs, so that it can begin as soon as it is on record.
pub enum Switch {
    Redfish(Box<System>),
    Command(Argv, Duration),
}

pub struct PowerCycles {
    config: Option<Arc<PowerConfig>>,
    checked: BTreeMap<SlotId, Switch>,
    sender: UnboundedSender<Update>,
    updates: UnboundedReceiver<Update>,
}

impl PowerCycles {
    pub fn new(config: Option<Arc<PowerConfig>>) -> Self {
        let (sender, updates) = unbounded_channel();
        Self { config, checked: BTreeMap::new(), sender, updates }
    }

    /// Can be cancelled without losing an update.
    pub async fn next_update(&mut self) -> Update {
        match self.updates.recv().await {
            Some(update) => update,
            None => std::future::pending().await,
        }
    }

    pub fn apply(&mut self, update: Update, tasks: &mut Tasks) -> Changed {
        match update {
            Update::Checked(slot, result) => {
                let result = result.map(|switch| drop(self.checked.insert(slot.clone(), switch)));
                tasks.checked(&slot, result);
            }
            Update::Ended(slot, outcome) => tasks.ended(slot, outcome),
        }
        Changed::Ledger
    }

    /// Starts those of a plan's actions that are not under way or done.
    pub fn reconcile(&mut self, actions: BTreeMap<SlotId, Action>, tasks: &mut Tasks) {
        for (slot, action) in tasks.start(actions) {
            let entry = self.config.as_ref().and_then(|config| config.entry(&slot.node)).cloned();
            let (switch, sender) = (self.checked.remove(&slot), self.sender.clone());
            tokio::spawn(async move {
                let node = slot.node.clone();
                let update = match action {
                    Action::Check => {
                        Update::Checked(slot, check(entry, &node, READS_OF_A_CHECK).await)
                    }
                    Action::Cycle { at, until } => {
                        Update::Ended(slot, cycle(switch, &node, at, until).await)
                    }
                    Action::TurnOn { until } => {
                        Update::Ended(slot, turn_on(entry, &node, until).await)
                    }
                };
                drop(sender.send(update));
            });
        }
        self.checked.retain(|slot, _| tasks.check(slot).is_some());
    }
}

async fn check(entry: Option<Entry>, node: &str, reads: u32) -> Result<Switch, String> {
    match entry.ok_or(NO_ENTRY)? {
        Entry::Redfish(settings) => match open(&settings, node, reads).await {
            Ok(system) => Ok(Switch::Redfish(system.into())),
            Err(error) => Err(error.to_string()),
        },
        Entry::Command { argv, timeout } => Ok(Switch::Command(argv, timeout.get())),
    }
}

async fn open(settings: &Redfish, node: &str, reads: u32) -> Result<System, redfish::Error> {
    for _ in 1..reads {
        match System::open(settings.clone(), node).await {
            Err(error) if error.is_transient() => sleep(PAUSE_BETWEEN_READS).await,
            result => return result,
        }
    }
    System::open(settings.clone(), node).await
}

async fn cycle(switch: Option<Switch>, node: &str, at: Moment, until: Moment) -> Outcome {
    // The process may have been frozen since it planned this.
    match switch.filter(|_| clock::now().since(at) < START_WITHIN) {
        None => outcome(CycleState::Cancelled, &""),
        Some(Switch::Redfish(system)) => sequence::cycle(&system, until).await,
        Some(Switch::Command(argv, timeout)) => match command::run(&argv, node, timeout).await {
            Ok(()) => outcome(CycleState::Done, &""),
            Err(cause) => outcome(CycleState::Failed, &cause),
        },
    }
}

async fn turn_on(entry: Option<Entry>, node: &str, until: Moment) -> Outcome {
    match check(entry, node, 1).await {
        Ok(Switch::Redfish(system)) => sequence::turn_on(&system, until).await,
        Ok(Switch::Command(..)) => outcome(CycleState::MayBeOff, &NO_ENTRY),
        Err(cause) => outcome(CycleState::MayBeOff, &cause),
    }
}
