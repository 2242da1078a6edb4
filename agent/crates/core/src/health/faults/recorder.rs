//! Keeps the record in step with the findings: begins, continues and ends its entries.

use super::bounds;
use super::fault::{EndedBy, Fault};
use super::occurrences::Occurrences;
use super::pace::Urgency;
use super::part::Part;
use super::parts::{Parts, Place};
use super::record::FaultRecord;
use super::sighting::Sighting;
use super::symptoms::hides;
use crate::health::WHOLE_NODE;
use crate::health::evaluate::node_settings;
use crate::health::facts::Facts;
use crate::health::kernel_log::rules;
use crate::health::settings::HealthSettings;
use crate::model::finding::{Action, Finding, Severity};
use crate::model::time::{BootId, Moment};

#[derive(Default)]
pub struct Recorder {
    record: FaultRecord,
    boot: Option<BootId>,
    /// Kept because a driver that has hung no longer gives its version.
    driver_version: Option<String>,
    /// `agent accept` has run since the last findings.
    has_just_accepted: bool,
    unsaved: Option<Urgency>,
}

/// What one pass knows besides its findings.
pub(crate) struct Context<'a> {
    pub facts: &'a Facts,
    pub settings: &'a HealthSettings,
    pub parts: &'a Parts,
    pub now: Moment,
}

impl Recorder {
    /// `record` must have no fault open from another boot than `boot`.
    pub fn new(record: FaultRecord, boot: Option<BootId>) -> Self {
        Self { record, boot, ..Self::default() }
    }

    pub fn record(&self) -> &FaultRecord {
        &self.record
    }

    /// The most urgent change that is not on disk.
    pub fn unsaved(&self) -> Option<Urgency> {
        self.unsaved
    }

    /// For a caller that is about to write the record. If it fails, it calls [`Self::note_unsaved`].
    pub fn take_unsaved(&mut self) -> Option<Urgency> {
        self.unsaved.take()
    }

    pub fn note_unsaved(&mut self, urgency: Urgency) {
        self.unsaved = self.unsaved.max(Some(urgency));
    }

    /// Accepts the devices that `is_selected` picks, which may include [`WHOLE_NODE`].
    ///
    /// A part's count restarts only if it is among the `repeats`, or an operator who accepts each
    /// fault would never hear of one. A part with no id may have been replaced, so its count does too.
    pub(crate) fn accept(
        &mut self,
        parts: &Parts,
        repeats: &[Occurrences],
        is_selected: impl Fn(&str) -> bool,
    ) {
        self.has_just_accepted = true;
        self.change_each(Urgency::Urgent, |fault| match parts.locate(fault) {
            Place::Here(device) if is_selected(device.unwrap_or(WHOLE_NODE)) => {
                let restarts_count = fault.part.id().is_none()
                    || repeats.iter().any(|repeat| repeat.device.as_deref() == device);
                let before = (fault.accepted, fault.repeat_accepted);
                fault.accepted = true;
                fault.repeat_accepted |= restarts_count;
                before != (fault.accepted, fault.repeat_accepted)
            }
            Place::Here(_) | Place::Replaced => false,
        });
    }

    /// A reset ends no fault by itself, since it may not have cured it.
    pub(crate) fn note_reset(&mut self, was_reset: impl Fn(&str) -> bool) {
        let boot = self.boot.clone();
        self.change_each(Urgency::Urgent, |fault| {
            // A warning such as `gpu.persistence` ends for reasons of its own.
            let may_be_cured =
                fault.is_fatal() || fault.kernel_log.is_some() || fault.action == Action::ResetGpu;
            let is_affected = may_be_cured
                && fault.boot_id == boot
                && fault.device.as_deref().is_some_and(&was_reset);
            fault.was_reset |= is_affected;
            is_affected
        });
    }

    /// Takes in all the findings of one evaluation. The same findings again change nothing but
    /// `last_seen`.
    pub(crate) fn observe(&mut self, findings: &[Finding], context: &Context) {
        let Context { facts, settings, parts, .. } = context;
        self.driver_version = facts.gpu.driver_version().or(self.driver_version.take());
        self.change_each(Urgency::Routine, |fault| {
            let is_replaced = parts.locate(fault) == Place::Replaced;
            std::mem::replace(&mut fault.replaced, is_replaced) != is_replaced
        });

        let node = node_settings(facts, settings);
        let mut sightings = Vec::new();
        for finding in findings {
            if matches!(finding.severity, Severity::Fatal | Severity::Warning) {
                // A reading may share its check with lesser lines in the log, which are not about it.
                let logged = rules::logged(finding.key(), facts, settings).filter(|logged| {
                    logged.severity == finding.severity || node.severity(&finding.check).is_some()
                });
                sightings.push(Sighting { finding, logged });
            }
        }
        // A cause goes before its symptoms, so that they join its entry.
        sightings.sort_by_key(|seen| (seen.finding.code.is_none(), seen.logged.is_none()));

        self.end_absent(&sightings, findings, context);
        for sighting in &sightings {
            self.take_in(sighting, context);
        }
        self.settle_earlier_boots(&sightings, findings, context);
    }

    /// Notes which faults of an earlier boot are now known to have gone, or to have gone on.
    fn settle_earlier_boots(
        &mut self,
        sightings: &[Sighting],
        findings: &[Finding],
        context: &Context,
    ) {
        let is_hidden = |fault: &Fault| {
            (context.facts.settling && fault.check.needs_settled_links())
                || findings.iter().any(|finding| hides(finding, fault))
        };
        self.change_each(Urgency::Routine, |fault| {
            let is_known = fault.may_continue
                && (sightings.iter().any(|seen| seen.shows(fault, context.parts))
                    || !is_hidden(fault));
            fault.may_continue &= !is_known;
            is_known
        });
    }

    fn end_absent(&mut self, sightings: &[Sighting], findings: &[Finding], context: &Context) {
        let has_just_accepted = std::mem::take(&mut self.has_just_accepted);
        self.change_each(Urgency::Routine, |fault| {
            if !fault.is_open() || sightings.iter().any(|seen| seen.shows(fault, context.parts)) {
                return false;
            }
            let by = if has_just_accepted && fault.accepted {
                EndedBy::Accept
            } else if !fault.replaced && findings.iter().any(|finding| hides(finding, fault)) {
                return false;
            } else {
                // Only the driver's word of a reset takes such an error out of the kernel log.
                fault.was_reset |= fault.kernel_log.is_some() && fault.action == Action::ResetGpu;
                if fault.was_reset { EndedBy::Reset } else { EndedBy::Recovery }
            };
            fault.end(by, context.now);
            true
        });
    }

    fn take_in(&mut self, sighting: &Sighting, context: &Context) {
        let is_candidate =
            |fault: &&mut Fault| fault.boot_id == self.boot && sighting.shows(fault, context.parts);
        let latest = (self.record.faults.iter_mut().filter(is_candidate))
            .max_by_key(|fault| (fault.is_open(), sighting.is_same_kind(fault)));
        let is_first_in_boot = latest.is_none();
        if let Some(fault) = latest {
            match sighting.follows_intervention(fault) {
                None => {
                    let has_begun_to_count = sighting.begin_to_count(fault, context.facts.settling);
                    let mut urgency = sighting.continue_entry(fault, context.now);
                    if has_begun_to_count {
                        urgency = Urgency::Immediate;
                    }
                    if fault.part.id().is_none()
                        && let Some(part) = context.parts.at(fault.device.as_deref())
                    {
                        fault.part.clone_from(part);
                    }
                    if fault.driver_version.is_none() {
                        fault.driver_version.clone_from(&self.driver_version);
                    }
                    return self.note_unsaved(urgency);
                }
                Some(intervention) if fault.is_open() => fault.end(intervention, context.now),
                Some(_) => {}
            }
        }
        self.begin(sighting, is_first_in_boot, context);
    }

    fn begin(&mut self, sighting: &Sighting, is_first_in_boot: bool, context: &Context) {
        let Sighting { finding, logged } = sighting;
        let goes_on = |fault: &Fault| {
            fault.may_continue && fault.has_counted() && sighting.shows(fault, context.parts)
        };
        let continued =
            is_first_in_boot && logged.is_none() && self.record.faults.iter().any(goes_on);
        let fault = Fault {
            check: finding.check.clone(),
            device: finding.device.clone(),
            code: finding.code,
            severity: finding.severity,
            action: finding.action,
            message: sighting.message().to_owned(),
            part: self.last_known_part(finding.device.as_deref(), context.parts),
            first_seen: context.now,
            last_seen: context.now,
            count: logged.map_or(1, |logged| logged.position.lines),
            occurrences: sighting.is_occurrence(continued, context.facts.settling).into(),
            continued,
            may_continue: false,
            boot_id: self.boot.clone(),
            driver_version: self.driver_version.clone(),
            kernel: context.facts.machine.kernel.clone(),
            ended_at: None,
            ended_by: None,
            accepted: false,
            repeat_accepted: false,
            replaced: false,
            was_reset: false,
            caused_by_job: logged.is_some_and(|logged| logged.is_caused_by_job),
            kernel_log: logged.map(|logged| logged.position),
        };
        if bounds::make_room(&mut self.record.faults, &fault) {
            self.note_unsaved(match (fault.is_fatal(), is_first_in_boot) {
                (true, true) => Urgency::Immediate,
                (true, false) => Urgency::Urgent,
                (false, _) => Urgency::Routine,
            });
            self.record.faults.push(fault);
        }
    }

    /// `agent accept` makes the node forget the ids of a dead GPU, which the record still has.
    fn last_known_part(&self, device: Option<&str>, parts: &Parts) -> Part {
        let known = parts.at(device);
        let earlier = self.record.faults.iter().rfind(|fault| {
            fault.device.as_deref() == device && parts.locate(fault) == Place::Here(device)
        });
        match (known, earlier) {
            (Some(part), Some(earlier)) if part.id().is_none() => earlier.part.clone(),
            _ => known.cloned().unwrap_or_default(),
        }
    }

    /// `change` returns whether it has changed the fault.
    fn change_each(&mut self, urgency: Urgency, mut change: impl FnMut(&mut Fault) -> bool) {
        let mut has_changed = false;
        for fault in &mut self.record.faults {
            has_changed |= change(fault);
        }
        if has_changed {
            self.note_unsaved(urgency);
        }
    }
}
