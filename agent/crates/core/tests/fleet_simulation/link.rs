//! The agent's link to the cluster: reads the NodeState, and writes the status by compare-and-swap.

use nodekeeper_core::job::journal::Job;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::model::link::Contact;
use nodekeeper_core::model::node_state::Status;
use nodekeeper_core::planner::fleet::State;
use nodekeeper_core::slot::kubernetes::{self, Assignment};
use nodekeeper_core::slot::report;

use crate::api::{Api, Version};
use crate::event::{Event, Trace};
use crate::machine::Machine;
use crate::time::{Seconds, moment};

const HEARTBEAT: Seconds = 60;

#[derive(Default)]
pub struct Link {
    /// `None` until the agent has read its NodeState.
    pub assignment: Option<Assignment>,
    /// The Rollouts that, by the same reading, run on a quarantined node too.
    including_quarantined: Vec<String>,
    pub contact: Contact,
    /// The version of the NodeState that `assignment` came from. `None` if it must be read again.
    version: Option<Version>,
    /// `None` if the Node must be read again.
    node_uid: Option<String>,
    heartbeat_at: Seconds,
}

pub fn can_reach(now: Seconds, machine: &Machine, api: &Api) -> bool {
    api.is_up(now) && now >= machine.cut_off_until
}

/// Reads the NodeState, and makes it if there is none.
pub fn live_state<'a>(now: Seconds, name: &str, api: &'a mut Api) -> &'a State {
    if api.states.get(name).is_none() {
        let uid = api.states.new_uid(name);
        api.states.put(name, State { uid, heard: moment(now), ..State::default() });
    }
    api.states.get(name).unwrap()
}

impl Link {
    /// Brings the assignment up to date, and says whether the engine has news.
    pub fn read(&mut self, now: Seconds, machine: &Machine, api: &mut Api) -> bool {
        let name = machine.name;
        if !can_reach(now, machine, api) {
            return self.cut_off();
        }
        let addressed_to = live_state(now, name, api).spec.node_uid.clone();
        let is_current = self.version == api.states.version(name);
        let was_readdressed = !is_current && self.node_uid.as_ref() != Some(&addressed_to);
        if self.node_uid.is_none() || was_readdressed || now >= self.heartbeat_at {
            let Some(node) = api.nodes.get(name) else { return self.cut_off() };
            self.node_uid = Some(node.uid.clone());
        } else if is_current {
            return false;
        }
        self.take(now, name, api);
        self.contact = Contact { connected: true, error: None };
        true
    }

    fn take(&mut self, now: Seconds, name: &str, api: &Api) {
        let (state, uid) = (api.states.get(name).unwrap(), self.node_uid.as_ref().unwrap());
        let assignment = Assignment::new(&state.spec, state.status.as_ref(), uid);
        self.assignment = Some(assignment.at(moment(now)));
        let including = state.spec.work.iter().filter(|work| work.include_quarantined);
        self.including_quarantined = including.map(|work| work.rollout.clone()).collect();
        self.version = api.states.version(name);
    }

    /// Whether `job` is a Rollout's that has not begun, and is not meant for quarantined nodes.
    pub fn skips_quarantined(&self, job: &Job) -> bool {
        !job.kind().is_requested_by_node()
            && !job.has_begun()
            && !self.including_quarantined.iter().any(|name| *name == *job.rollout)
    }

    /// Whether the status claims a slot for the first time, for such a job that drains.
    fn is_new_claim(&self, assignment: &Assignment, status: &Status, machine: &Machine) -> bool {
        let local = &machine.state_folder;
        status.claim > assignment.reported.claim
            && assignment.claimable(local) == Some(status.claim)
            && local
                .journal
                .job
                .as_ref()
                .is_some_and(|job| job.drains() && self.skips_quarantined(job))
    }

    fn cut_off(&mut self) -> bool {
        (self.version, self.node_uid) = (None, None);
        let before = std::mem::take(&mut self.contact);
        self.contact.error = Some("no answer".into());
        before != self.contact
    }

    pub fn is_heartbeat_due(&self, now: Seconds) -> bool {
        now >= self.heartbeat_at
    }

    /// Writes the condition and the status if they have changed. `None` if a write failed.
    pub fn write(
        &mut self,
        now: Seconds,
        agent: &report::Agent,
        machine: &Machine,
        api: &mut Api,
        trace: &mut Trace,
    ) -> Option<()> {
        let (name, node_uid) = (machine.name, self.node_uid.clone()?);
        let assignment = self.assignment.clone()?.at(moment(now));
        can_reach(now, machine, api).then_some(())?;
        let (status, condition) = report::compose(agent, &assignment);
        let boot_id = machine.boot.0.clone();
        let status = Status { node_uid, boot_id, heartbeat_seconds: HEARTBEAT, ..status };

        let node = api.nodes.get(name);
        if let Some(wanted) = condition.map(|condition| condition.verdict)
            && node.is_none_or(|node| node.hardware != Some(wanted))
        {
            if node.is_none_or(|node| node.uid != status.node_uid) {
                self.node_uid = None;
                return None;
            }
            api.nodes.edit(name, |node| node.hardware = Some(wanted));
        }

        if assignment.reported == status && !self.is_heartbeat_due(now) {
            return Some(());
        }
        if self.version != api.states.version(name) {
            self.node_uid = None;
            return None;
        }
        note_change(name, &assignment.reported, &status, trace);
        if self.is_new_claim(&assignment, &status, machine) {
            trace.events.push(Event::ClaimedForRollout { host: name });
        }
        api.states.edit(name, |state| (state.status, state.heard) = (Some(status), moment(now)));
        self.heartbeat_at = now + HEARTBEAT;
        self.take(now, name, api);
        Some(())
    }
}

/// The live read before an interrupt.
pub fn confirm(
    now: Seconds,
    grant: u64,
    machine: &Machine,
    api: &mut Api,
) -> Result<(), WaitReason> {
    let node = api.nodes.get(machine.name).filter(|_| can_reach(now, machine, api)).cloned();
    let node = node.ok_or(WaitReason::ClusterConfirmation { cause: None })?;
    let live = Assignment::new(&live_state(now, machine.name, api).spec, None, &node.uid);
    kubernetes::confirm(&live, grant, node.cordon.unschedulable)
}

fn note_change(name: &str, before: &Status, after: &Status, trace: &mut Trace) {
    let summary = |status: &Status| {
        (status.claim, status.under_way, status.job.as_ref().map(|job| job.state))
    };
    if summary(before) != summary(after) {
        let (claim, under_way, job) = summary(after);
        trace.note(name, format_args!("reports claim {claim}, under way {under_way}, job {job:?}"));
    }
}
