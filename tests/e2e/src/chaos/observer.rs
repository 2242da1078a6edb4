//! Judges the log of a run: what the steps and the reboot commands did, in the order in which the
//! kernel appended it. It reads nothing that the product has written.

use std::collections::BTreeMap;

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
struct Node {
    /// From a job's first step to its last.
    is_half_done: bool,
    /// From the reboot command until the Node is Ready again.
    is_rebooting: bool,
    /// How many commands have let the node be out of service with no slot.
    exemptions: u32,
    is_flashing: bool,
    /// A flash was cut short, and no operator has answered since.
    is_half_flashed: bool,
    /// How many reboots there is a cause for: one for a flash, and one for each request or fault.
    has_flash_to_reboot_for: bool,
    requested_reboots: u32,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Seen {
    flashes: usize,
    reboots: usize,
    most_out_of_service: usize,
}

impl Node {
    fn is_out_of_service(&self) -> bool {
        self.is_half_done || self.is_rebooting
    }

    fn follow(&mut self, what: &str) -> Result<(), &'static str> {
        let was_out_of_service = self.is_out_of_service();
        match what {
            "flash-begins" if self.is_half_flashed => {
                return Err(
                    "a flash that was cut short runs again, and no operator asked for that",
                );
            }
            "flash-begins" => {
                (self.is_half_done, self.is_flashing, self.has_flash_to_reboot_for) =
                    (true, true, true);
            }
            "flash-ends" => (self.is_flashing, self.is_half_flashed) = (false, false),
            "down" | "aborted" => self.is_half_flashed |= std::mem::take(&mut self.is_flashing),
            "answer" => self.is_half_flashed = false,
            "needs-reboot" => self.requested_reboots += 1,
            // The command may run twice in one boot, if the agent is killed in between.
            "reboot" if !self.is_rebooting => {
                self.is_rebooting = true;
                if !std::mem::take(&mut self.has_flash_to_reboot_for) {
                    let left = self.requested_reboots.checked_sub(1);
                    self.requested_reboots = left.ok_or("a reboot has no cause")?;
                }
            }
            "ready" => self.is_rebooting = false,
            "finished" => self.is_half_done = false,
            "exempted" => self.exemptions += 1,
            "exemption-refused" => self.exemptions = self.exemptions.saturating_sub(1),
            _ => {}
        }
        if was_out_of_service && !self.is_out_of_service() {
            self.exemptions = 0;
        }
        Ok(())
    }
}

pub fn judge(log: &str, budget: usize) -> Result<Seen, String> {
    let (mut nodes, mut seen) = (BTreeMap::<&str, Node>::new(), Seen::default());
    for (number, line) in (1..).zip(log.lines()) {
        let mut words = line.split(' ');
        let (name, what) = (words.next().unwrap(), words.next().unwrap());
        let violation = |cause: &str| format!("line {number}, `{line}`: {cause}");
        nodes.entry(name).or_default();
        for (_, node) in nodes.iter_mut().filter(|(other, _)| name == "*" || name == **other) {
            node.follow(what).map_err(violation)?;
        }

        let counts = |node: &Node| node.is_out_of_service() && node.exemptions == 0;
        let out: Vec<_> =
            nodes.iter().filter(|(_, node)| counts(node)).map(|(name, _)| name).collect();
        if out.len() > budget {
            return Err(violation(&format!("{out:?} are out of service at once")));
        }
        seen.most_out_of_service = seen.most_out_of_service.max(out.len());
        seen.flashes += usize::from(what == "flash-begins");
        seen.reboots += usize::from(what == "reboot");
    }
    Ok(seen)
}

#[test]
fn each_broken_promise_is_seen() {
    let judge = |lines: &str| judge(&lines.replace(", ", "\n"), 1);
    let job = "a flash-begins, a flash-ends, a reboot, a down, a ready, a finished";
    let seen = Seen { flashes: 2, reboots: 1, most_out_of_service: 1 };
    assert_eq!(judge(&format!("{job}, b flash-begins")), Ok(seen));
    assert!(judge("a flash-begins, a exempted, b flash-begins").is_ok());
    assert!(judge("a flash-begins, a down, * answer, a flash-begins").is_ok());
    for (log, cause) in [
        ("a flash-begins, a reboot, a finished, b flash-begins", "out of service at once"),
        ("a flash-begins, a exempted, a exemption-refused, b flash-begins", "at once"),
        ("a flash-begins, * answer, a down, a flash-begins", "runs again"),
        (&format!("{job}, a reboot"), "no cause"),
    ] {
        assert!(judge(log).unwrap_err().contains(cause), "{log}");
    }
}
