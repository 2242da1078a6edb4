//! When to save evidence of fatal faults: at once, and yet so seldom that no storm wears the disk.

use std::time::Duration;

use super::{Occasion, Subject};
use crate::model::finding::{Finding, Severity};
use crate::model::time::Uptime;

const FOLLOW_UP_AFTER: Duration = Duration::from_secs(10);
/// The pause between two saves doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_mins(1);
/// After this long with no save, the pause is back to the first.
const QUIET: Duration = Duration::from_mins(10);
/// A fault that begins more often than this is flapping, and more evidence would show nothing new.
const MAX_ONSETS: u32 = 4;
const MAX_FAULTS_COUNTED: usize = 512;

#[derive(Default)]
pub struct Schedule {
    /// The fatal findings of the last pass.
    active: Vec<Finding>,
    /// How often each fault has begun.
    onsets: Vec<(Finding, u32)>,
    pending: Option<(Occasion, Subject)>,
    last_attempt: Option<Uptime>,
    pause: Duration,
}

impl Schedule {
    /// `saved` are the faults in this boot's latest evidence. A restart does not save them again.
    pub fn new(mut saved: Vec<Finding>) -> Self {
        saved.retain(is_fatal);
        Self { active: saved, ..Self::default() }
    }

    /// Takes in the findings of a pass. `logged` are the fatal ones from the kernel log.
    pub fn observe(&mut self, findings: &[Finding], logged: &[Finding]) {
        let fatal: Vec<_> = findings.iter().filter(|finding| is_fatal(finding)).cloned().collect();
        for fault in &fatal {
            if !fault.is_among(&self.active) && self.count_onset(fault) <= MAX_ONSETS {
                let mut subject = self.pending_subject();
                subject.add([fault], logged);
                self.pending = Some((Occasion::FaultBegan, subject));
            }
        }
        self.active = fatal;
    }

    /// Returns how often the fault has now begun.
    fn count_onset(&mut self, fault: &Finding) -> u32 {
        let mut known = self.onsets.iter_mut();
        if let Some((_, count)) = known.find(|(known, _)| known.is_same_fault(fault)) {
            *count = count.saturating_add(1);
            return *count;
        }
        if self.onsets.len() >= MAX_FAULTS_COUNTED {
            self.onsets.remove(0);
        }
        self.onsets.push((fault.clone(), 1));
        1
    }

    /// The next save, and the earliest time for it.
    pub fn due(&self) -> Option<(Occasion, Uptime)> {
        let &(occasion, _) = self.pending.as_ref()?;
        let pause = match occasion {
            Occasion::AfterFault => self.pause.max(FOLLOW_UP_AFTER),
            _ => self.pause,
        };
        Some((occasion, self.last_attempt.map(|last| last + pause).unwrap_or_default()))
    }

    /// The faults that the next save is for. Some of them may be over by now.
    pub fn pending_subject(&self) -> Subject {
        self.pending.as_ref().map(|(_, subject)| subject.clone()).unwrap_or_default()
    }

    /// Whatever was due stays so, after a longer pause.
    pub fn note_failure(&mut self, now: Uptime) {
        self.lengthen_pause(now);
    }

    pub fn note_saved(&mut self, occasion: Occasion, now: Uptime) {
        self.lengthen_pause(now);
        self.pending = match (occasion, self.pending.take()) {
            (Occasion::FaultBegan, Some((_, subject))) => Some((Occasion::AfterFault, subject)),
            _ => None,
        };
    }

    fn lengthen_pause(&mut self, now: Uptime) {
        self.pause = match self.last_attempt.replace(now) {
            Some(last) if now.since(last) < QUIET => MAX_PAUSE.min(self.pause * 2),
            _ => FIRST_PAUSE,
        };
    }
}

fn is_fatal(finding: &Finding) -> bool {
    finding.severity == Severity::Fatal
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::check::Check;
    use crate::model::finding::Action;

    fn fault(device: u64) -> Finding {
        Finding::fatal(Check::GpuXid, Action::Reboot, "Xid 79").on(device)
    }

    fn at(second: u64) -> Uptime {
        Uptime(0) + Duration::from_secs(second)
    }

    /// The saves in an hour that has a pass each second.
    fn saves(
        mut schedule: Schedule,
        findings: impl Fn(u64) -> Vec<Finding>,
    ) -> Vec<(u64, Occasion)> {
        let mut saves = Vec::new();
        for second in 0..3600 {
            schedule.observe(&findings(second), &[]);
            if let Some((occasion, due)) = schedule.due()
                && due <= at(second)
            {
                schedule.note_saved(occasion, at(second));
                saves.push((second, occasion));
            }
        }
        saves
    }

    #[test]
    fn a_lasting_fault_is_saved_at_once_and_once_more() {
        let saves = saves(Schedule::default(), |second| vec![fault(0); usize::from(second >= 5)]);
        assert_eq!(saves, [(5, Occasion::FaultBegan), (15, Occasion::AfterFault)]);
    }

    #[test]
    fn a_warning_or_a_fault_from_before_a_restart_is_not_saved() {
        let warning = Finding { severity: Severity::Warning, ..fault(1) };
        assert_eq!(saves(Schedule::new(vec![fault(0)]), |_| vec![fault(0), warning.clone()]), []);
    }

    #[test]
    fn a_flapping_fault_stops_being_saved_and_does_not_delay_another() {
        let findings = |second: u64| match second {
            3000.. => vec![fault(1)],
            _ => vec![fault(0); usize::from(second % 60 < 30)],
        };
        let seconds = saves(Schedule::default(), findings).into_iter().map(|(second, _)| second);
        assert_eq!(seconds.collect::<Vec<_>>(), [0, 10, 60, 70, 120, 130, 180, 212, 3000, 3010]);
    }

    #[test]
    fn a_storm_of_new_faults_is_saved_once_a_minute() {
        let saves = saves(Schedule::default(), |second| vec![fault(second)]);
        assert!((60..70).contains(&saves.len()), "{saves:?}");
    }

    #[test]
    fn a_failed_save_is_tried_again_even_if_the_fault_is_over() {
        let mut schedule = Schedule::default();
        schedule.observe(&[fault(0)], &[]);
        schedule.note_failure(at(1));
        schedule.observe(&[], &[]);
        assert_eq!(schedule.due(), Some((Occasion::FaultBegan, at(1) + FIRST_PAUSE)));
        assert_eq!(schedule.pending_subject().faults, [fault(0)]);
    }
}
