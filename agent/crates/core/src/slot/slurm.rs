//! What to ask of Slurm. Pure.
//!
//! A node has one reason, and the reason is how we know a drain for our own.

use crate::health::summary::Health;
use crate::model::finding::Verdict;
use crate::text;

const OURS: &str = "nodekeeper: ";
const MAINTENANCE: &str = "nodekeeper: maintenance for ";
const MOST_CHARACTERS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Wish {
    /// `what` stays the same while the numbers in `detail` change.
    OutForFault {
        what: String,
        detail: String,
    },
    OutForJob(String),
    /// A drain for a fault ends only if the node is seen to be ready.
    Back {
        is_ready: bool,
    },
}

/// A node, as `scontrol show node` has it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeView {
    /// The base state and its flags.
    states: Vec<String>,
    reason: String,
    /// As slurmd last told them, in seconds since 1970.
    boot: Option<i64>,
    slurmd_start: Option<i64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Order {
    Drain(String),
    Resume,
}

/// `job` is one that needs the node empty. `None` if nothing is known either way.
pub fn wish(health: Option<&Health>, is_settling: bool, job: Option<&str>) -> Option<Wish> {
    let fault = health.filter(|it| it.verdict == Verdict::NotReady).and_then(Health::worst);
    match (fault, job) {
        (Some(fault), _) => {
            Some(Wish::OutForFault { what: fault.subject(), detail: fault.message.clone() })
        }
        (None, Some(job)) => Some(Wish::OutForJob(job.to_owned())),
        (None, None) => {
            let is_ready = health?.verdict == Verdict::Ready;
            (is_ready || !is_settling).then_some(Wish::Back { is_ready })
        }
    }
}

/// `boot` is when this host started, if that is known.
pub fn order(wish: &Wish, node: &NodeView, boot: Option<i64>) -> Option<Order> {
    let is_ours = node.reason.starts_with(OURS);
    let is_drained = is_ours && node.is("DRAIN");
    let reason = match wish {
        _ if node.is_out() && !is_ours => return None,
        // A slurmd that registered after the resume would have the node marked down for a reboot that
        // Slurm had not asked for, and under a reason that is not ours.
        Wish::Back { .. } => {
            let is_registered = boot.is_none_or(|it| node.has_registered_since(it));
            return (node.is_due_back(wish) && is_registered).then_some(Order::Resume);
        }
        Wish::OutForJob(_) if is_drained => return None,
        Wish::OutForJob(rollout) => format!("{MAINTENANCE}{rollout}"),
        Wish::OutForFault { what, detail } => {
            let start = as_reason(&format!("{OURS}{what}: "));
            if is_drained && node.reason.starts_with(start.trim_end()) {
                return None;
            }
            start + detail
        }
    };
    Some(Order::Drain(as_reason(&reason)))
}

/// One short line. scontrol would take a quote at its end for its own.
fn as_reason(text: &str) -> String {
    text::printable(text).replace('"', "'").chars().take(MOST_CHARACTERS).collect()
}

impl NodeView {
    /// Slurm reads `ALL` and `gpu[1-8]` as many nodes, so the answer must be about `name` itself.
    pub fn parse(shown: &str, name: &str) -> Result<Self, String> {
        let field = |key| shown.lines().find_map(|line| line.trim_start().strip_prefix(key));
        let word = |key| field(key).and_then(|rest: &str| rest.split_whitespace().next());
        let state = word("State=").filter(|_| word("NodeName=") == Some(name));
        let state = state.ok_or_else(|| format!("scontrol did not show the state of {name}"))?;
        let bare = |it: &str| it.trim_end_matches(|c: char| !c.is_ascii_alphabetic()).to_owned();
        let time = |key| shown.split_whitespace().find_map(|it| it.strip_prefix(key))?.parse().ok();
        Ok(Self {
            boot: time("BootTime="),
            slurmd_start: time("SlurmdStartTime="),
            states: state.split('+').map(bare).collect(),
            reason: field("Reason=").unwrap_or_default().to_owned(),
        })
    }

    fn is(&self, state: &str) -> bool {
        self.states.iter().any(|it| it == state)
    }

    /// No new job can start on it, whoever saw to that.
    pub fn is_out(&self) -> bool {
        ["DRAIN", "DOWN", "FAIL"].iter().any(|it| self.is(it))
    }

    /// We took it out, and `wish` is to have it back.
    pub fn is_due_back(&self, wish: &Wish) -> bool {
        let may_return =
            matches!(wish, Wish::Back { is_ready } if *is_ready || self.is_drained_for_job());
        may_return && self.is_out() && self.reason.starts_with(OURS)
    }

    /// Either time will do: ours may have been stepped since slurmd started, and the boot time is by
    /// the controller's clock.
    fn has_registered_since(&self, boot: i64) -> bool {
        const CLOCKS_DIFFER_BY: i64 = 30;
        self.slurmd_start >= Some(boot) || self.boot >= Some(boot.saturating_sub(CLOCKS_DIFFER_BY))
    }

    pub fn is_busy(&self) -> bool {
        ["ALLOCATED", "MIXED", "COMPLETING"].iter().any(|it| self.is(it))
    }

    pub fn is_drained_for_job(&self) -> bool {
        self.reason.starts_with(MAINTENANCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(state: &str, reason: &str) -> NodeView {
        let reason =
            if reason.is_empty() { String::new() } else { format!("   Reason={reason}\n") };
        let shown = format!("NodeName=a Arch=x86_64\n   State={state} ThreadsPerCore=1\n{reason}");
        NodeView::parse(&shown, "a").unwrap()
    }

    #[test]
    fn only_our_own_drain_is_rewritten_or_lifted() {
        let fault = Wish::OutForFault { what: "gpu.xid on 1".into(), detail: "\"x\"\n2".into() };
        let (job, back) = (Wish::OutForJob("r".into()), |is_ready| Wish::Back { is_ready });
        let drain = |reason: &str| Some(Order::Drain(reason.into()));
        let (for_job, for_fault) = ("nodekeeper: maintenance for r", "nodekeeper: gpu.xid on 1: 1");
        let cases = [
            ("MIXED", "", &job, drain(for_job)),
            ("IDLE+DRAIN", for_job, &fault, drain(r"nodekeeper: gpu.xid on 1: 'x'\n2")),
            ("IDLE+DRAIN", for_fault, &fault, None),
            ("IDLE+DRAIN", for_fault, &job, None),
            ("DOWN", for_job, &job, drain(for_job)),
            ("IDLE+DRAIN", "RMA", &fault, None),
            ("IDLE+DRAIN", "", &job, None),
            ("DOWN*", "Not responding", &fault, None),
            ("IDLE+DRAIN", "RMA", &back(true), None),
            ("IDLE+DRAIN", "", &back(true), None),
            ("IDLE", "", &back(true), None),
            ("IDLE+DRAIN", for_fault, &back(false), None),
            ("IDLE+DRAIN", for_fault, &back(true), Some(Order::Resume)),
            ("DOWN+DRAIN", for_job, &back(false), Some(Order::Resume)),
        ];
        for (state, reason, wish, expected) in cases {
            assert_eq!(
                order(wish, &node(state, reason), None),
                expected,
                "{state} {reason} {wish:?}"
            );
        }
    }

    #[test]
    fn an_answer_about_another_node_is_no_answer() {
        assert!(NodeView::parse("NodeName=a\n State=IDLE\n", "ALL").is_err());
        assert!(NodeView::parse("NodeName=a\n", "a").is_err());
    }
}
