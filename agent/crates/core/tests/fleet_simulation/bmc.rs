//! A host's BMC, which changes the power some time after it is asked to, and may fail.

use crate::event::Trace;
use crate::machine::{Machine, Power};
use crate::time::Seconds;

const BOOT_TAKES: Seconds = 30;
/// How long a site's command leaves the host off.
pub const COMMAND_TAKES: Seconds = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::VariantArray)]
pub enum BmcTrouble {
    Unreachable,
    RefusesOff,
    /// It carries out `ForceOff`, and its reply is lost.
    LosesReply,
    RefusesOn,
    Slow,
}

#[derive(Default)]
pub struct Bmc {
    pub off_since: Option<Seconds>,
    goes_off_at: Option<Seconds>,
    /// When a command that is running turns the host on, whatever has become of its controller.
    goes_on_at: Option<Seconds>,
    /// What goes wrong, and until when.
    pub trouble: Option<(BmcTrouble, Seconds)>,
}

impl Bmc {
    pub fn has(&self, trouble: BmcTrouble, now: Seconds) -> bool {
        self.trouble.is_some_and(|(current, until)| current == trouble && now < until)
    }

    pub fn ask_for_off(&mut self, now: Seconds) {
        self.goes_off_at = Some(now + if self.has(BmcTrouble::Slow, now) { 60 } else { 3 });
    }

    pub fn run_command(&mut self, now: Seconds) {
        (self.goes_off_at, self.goes_on_at) = (Some(now), Some(now + COMMAND_TAKES));
    }

    pub fn turn_on(&mut self, now: Seconds, machine: &mut Machine) {
        if self.off_since.take().is_some()
            && let Power::Off { until, .. } = &mut machine.power
        {
            *until = now + BOOT_TAKES;
        }
    }

    pub fn turn(&mut self, now: Seconds, machine: &mut Machine, trace: &mut Trace) {
        if self.goes_off_at.take_if(|at| now >= *at).is_some() {
            trace.note(machine.name, format_args!("is turned off"));
            machine.power_off(now, 0, trace);
            if let Power::Off { until, .. } = &mut machine.power {
                *until = Seconds::MAX;
            }
            self.off_since = Some(now);
        } else if self.goes_on_at.take_if(|at| now >= *at).is_some() {
            self.turn_on(now, machine);
        }
    }
}
