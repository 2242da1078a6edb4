//! When the record is written. A quiet node writes each change at once, and a storm or a flapping
//! warning cannot wear the disk.

use std::time::Duration;

use crate::model::time::Uptime;

/// How soon a change should be on disk. Ordered least urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A fault is still there. That is worth a write only before a reboot or a stop.
    AtStop,
    Routine,
    /// What counts as a repeat has changed.
    Urgent,
    /// A fatal fault has come for the first time in this boot. The record's limits make these few.
    Immediate,
}

/// Each urgency has an allowance of its own, so that warnings cannot delay a fatal fault.
#[derive(Default)]
pub struct Pace {
    routine: Allowance,
    urgent: Allowance,
}

/// A token bucket, kept as the time at which it is full again.
#[derive(Default)]
struct Allowance {
    full_at: Uptime,
}

impl Pace {
    const BURST: u32 = 16;

    /// How long a change must wait for its write. `None` if it gets none of its own.
    pub fn wait(&mut self, urgency: Urgency, now: Uptime) -> Option<Duration> {
        if urgency == Urgency::Immediate {
            return Some(Duration::ZERO);
        }
        let (allowance, refill) = self.allowance(urgency)?;
        Some(allowance.full_at.since(now + refill * (Self::BURST - 1)))
    }

    pub fn note_write(&mut self, urgency: Urgency, now: Uptime) {
        if let Some((allowance, refill)) = self.allowance(urgency) {
            allowance.full_at = allowance.full_at.max(now) + refill;
        }
    }

    /// Also gives the time in which the allowance regains one write.
    fn allowance(&mut self, urgency: Urgency) -> Option<(&mut Allowance, Duration)> {
        match urgency {
            Urgency::AtStop | Urgency::Immediate => None,
            Urgency::Routine => Some((&mut self.routine, Duration::from_mins(15))),
            Urgency::Urgent => Some((&mut self.urgent, Duration::from_mins(1))),
        }
    }
}

#[test]
fn a_day_of_flapping_is_about_a_hundred_writes_and_delays_no_fatal_fault() {
    let (mut pace, mut writes) = (Pace::default(), 0);
    for second in 0..86_400 {
        let now = Uptime(0) + Duration::from_secs(second);
        if pace.wait(Urgency::Routine, now) == Some(Duration::ZERO) {
            pace.note_write(Urgency::Routine, now);
            writes += 1;
        }
        assert_eq!(pace.wait(Urgency::Urgent, now), Some(Duration::ZERO));
        assert_eq!(pace.wait(Urgency::AtStop, now), None);
    }
    assert_eq!(writes, 16 + 95);
}

#[test]
fn a_storm_of_one_fatal_fault_delays_no_other() {
    let mut pace = Pace::default();
    (0..Pace::BURST).for_each(|_| pace.note_write(Urgency::Urgent, Uptime(0)));
    assert_eq!(pace.wait(Urgency::Urgent, Uptime(0)), Some(Duration::from_mins(1)));
    assert_eq!(pace.wait(Urgency::Immediate, Uptime(0)), Some(Duration::ZERO));
}
