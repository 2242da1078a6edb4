//! A controller's tasks that talk to BMCs. They outlast its term as the leader, but not its process.

use std::num::NonZeroUsize;
use std::time::Duration;

use nodekeeper_core::model::power_cycle::{CycleState, Method, Outcome};
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::fleet::Fleet;
use nodekeeper_core::planner::power::settings::{ByName, Control, Settings};
use nodekeeper_core::planner::power::tasks::{Action, SlotId, Tasks};

use crate::bmc::{BmcTrouble, COMMAND_TAKES};
use crate::event::{Event, Trace};
use crate::host::Host;
use crate::time::Seconds;

/// What `--power-config` says, for every host.
#[derive(Debug, Clone, Copy)]
pub struct PowerConfig {
    pub method: Method,
    pub max_per_hour: usize,
}

impl PowerConfig {
    pub fn settings(self) -> Settings {
        let control = match self.method {
            Method::Redfish => Control::Redfish { has_fixed_url: false },
            Method::Command => Control::Command { timeout: Duration::from_mins(1) },
        };
        let max_per_hour = NonZeroUsize::new(self.max_per_hour).unwrap();
        Settings {
            max_per_hour,
            min_silence: Duration::ZERO,
            nodes: ByName([("*".into(), control)].into()),
        }
    }
}

pub struct PowerTask {
    slot: SlotId,
    step: Step,
    resumes_at: Seconds,
    /// The term that started it has ended, so nobody hears of its end.
    pub is_orphan: bool,
}

enum Step {
    Check,
    AwaitOff { until: Moment },
    End(CycleState),
}

impl PowerTask {
    pub fn start(
        (slot, action): (SlotId, Action),
        now: Seconds,
        fleet: &Fleet,
        hosts: &mut [Host],
        trace: &mut Trace,
    ) -> Self {
        trace.note("controller", format_args!("starts {action:?} for {slot:?}"));
        let bmc = &mut host_of(&slot, hosts).bmc;
        let (step, pause) = match action {
            Action::Check => (Step::Check, 0),
            Action::TurnOn { until } => (Step::AwaitOff { until }, 0),
            Action::Cycle { .. } if bmc.has(BmcTrouble::RefusesOff, now) => {
                (Step::End(CycleState::Failed), 0)
            }
            Action::Cycle { at, until } => {
                let mut recent = fleet.ledger.power_cycles.recent.iter();
                let record =
                    recent.find(|cycle| cycle.is_for(&slot.node, slot.grant) && cycle.at == at);
                let record = record.cloned();
                let control = fleet.power.as_ref().unwrap().nodes.find(&slot.node).unwrap().1;
                trace.events.push(Event::PowerCycled { slot: slot.clone(), record });
                if let Control::Command { .. } = control {
                    bmc.run_command(now);
                    (Step::End(CycleState::Done), COMMAND_TAKES)
                } else {
                    bmc.ask_for_off(now);
                    if bmc.has(BmcTrouble::LosesReply, now) {
                        (Step::End(CycleState::MayBeOff), 0)
                    } else {
                        (Step::AwaitOff { until }, 0)
                    }
                }
            }
        };
        Self { slot, step, resumes_at: now + pause, is_orphan: false }
    }

    /// Takes one step, and says whether there are more. `time` is by the controller's clock.
    pub fn turn(
        &self,
        now: Seconds,
        time: Moment,
        hosts: &mut [Host],
        tasks: Option<&mut Tasks>,
    ) -> bool {
        if now < self.resumes_at {
            return true;
        }
        let tasks = tasks.filter(|_| !self.is_orphan);
        let Host { bmc, machine, .. } = host_of(&self.slot, hosts);
        let is_unreachable = bmc.has(BmcTrouble::Unreachable, now);
        let state = match self.step {
            Step::Check => {
                if let Some(tasks) = tasks {
                    tasks.checked(
                        &self.slot,
                        if is_unreachable { Err("no answer".into()) } else { Ok(()) },
                    );
                }
                return false;
            }
            Step::AwaitOff { .. } if is_unreachable => CycleState::MayBeOff,
            Step::AwaitOff { until } => match bmc.off_since {
                None if time < until => return true,
                None => CycleState::Unconfirmed,
                Some(_) if bmc.has(BmcTrouble::RefusesOn, now) => CycleState::MayBeOff,
                Some(_) => {
                    bmc.turn_on(now, machine);
                    CycleState::Done
                }
            },
            Step::End(state) => state,
        };
        if let Some(tasks) = tasks {
            tasks.ended(self.slot.clone(), Outcome::new(state, time, ""));
        }
        false
    }
}

fn host_of<'a>(slot: &SlotId, hosts: &'a mut [Host]) -> &'a mut Host {
    hosts.iter_mut().find(|host| host.name() == slot.node).unwrap()
}
