//! `agent hold` and `agent reboot`

use std::process::ExitCode;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use nix::unistd::{User, getuid};
use nodekeeper_core::model::hold::Hold;
use nodekeeper_core::model::period::Period;
use nodekeeper_node::engine::handle::{Accepted, Command};

use super::client::{Agent, MISMATCH};
use super::output::Output;
use crate::config::Config;

/// It travels in a journal and in the cluster's objects.
const LONGEST_REASON: usize = 256;

#[derive(clap::Args)]
pub struct Terms {
    /// A length of time (4h, 2d), or a moment (2027-01-04 08:00), in UTC unless it has an offset
    #[arg(long, value_name = "WHEN", value_parser = parse_until, required_unless_present = "release")]
    until: Option<Timestamp>,
    /// Shown to whoever wonders why nothing happens
    #[arg(long, value_name = "TEXT", value_parser = parse_reason, required_unless_present = "release")]
    reason: Option<String>,
    /// End the hold now
    #[arg(long, conflicts_with_all = ["until", "reason"])]
    release: bool,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct RebootArguments {
    /// Kept in the history
    #[arg(long, value_name = "TEXT", value_parser = parse_reason, required_unless_present = "cancel")]
    reason: Option<String>,
    /// Take the request back
    #[arg(long, conflicts_with = "reason")]
    cancel: bool,
    #[command(flatten)]
    output: Output,
}

impl Terms {
    /// `None` ends a hold.
    pub fn hold(&self, by: String) -> Option<Hold> {
        Some(Hold { until: self.until?, reason: self.reason.clone()?, by })
    }
}

fn parse_until(text: &str) -> Result<Timestamp, String> {
    let now = Timestamp::now();
    let moment =
        || text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?));
    let until = match Period::try_from(text.to_owned()) {
        // Rounded up to a whole second, as it is shown.
        Ok(period) => {
            Timestamp::from_second(now.as_second() + 1).and_then(|it| it.checked_add(period.get()))
        }
        Err(_) => moment(),
    };
    match until.map(|it| (it, it.duration_since(now) > SignedDuration::ZERO)) {
        Ok((until, true)) => Ok(until),
        Ok((until, false)) => Err(format!("{until:.0} has passed")),
        Err(_) => Err("expected up to a year (4h, 2d), or a moment (2027-01-04 08:00)".into()),
    }
}

fn parse_reason(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("a reason cannot be empty".into()),
        text if text.chars().count() > LONGEST_REASON => {
            Err(format!("a reason has at most {LONGEST_REASON} characters"))
        }
        text => Ok(text.to_owned()),
    }
}

/// The person behind `sudo`, if there is one.
pub fn user() -> String {
    let own = || Some(User::from_uid(getuid()).ok()??.name);
    let sudoer = std::env::var("SUDO_USER").ok().filter(|it| !it.is_empty());
    sudoer.or_else(own).unwrap_or_else(|| format!("user {}", getuid()))
}

pub fn main(config: &Config, Arguments { terms, output }: &Arguments) -> anyhow::Result<ExitCode> {
    let hold = terms.hold(user());
    let (message, caveat) = match &hold {
        Some(hold) => (format!("on hold {hold}"), Some("has begun, and goes on")),
        None => ("the hold has ended".into(), None),
    };
    send(config, Command::Hold(hold), &message, caveat, *output)
}

pub fn reboot(config: &Config, arguments: &RebootArguments) -> anyhow::Result<ExitCode> {
    let reason = arguments.reason.as_ref().map(|it| format!("{it} (from {})", user()));
    let (message, caveat) = match reason {
        Some(_) => (
            "the node reboots once it has a slot; follow it with `agent status --watch`",
            Some("must end first"),
        ),
        None => ("the request is taken back", None),
    };
    send(config, Command::Reboot(reason), message, caveat, arguments.output)
}

/// `caveat` is what to say of a job that is under way.
fn send(
    config: &Config,
    command: Command,
    message: &str,
    caveat: Option<&str>,
    output: Output,
) -> anyhow::Result<ExitCode> {
    Agent::with(config, async |agent| {
        let (Accepted::Noted { under_way }, _) = agent.command(command).await? else {
            anyhow::bail!(MISMATCH)
        };
        let caveat = under_way.zip(caveat).map(|(job, it)| format!("; the job of {job} {it}"));
        output.say(&format!("{message}{}", caveat.unwrap_or_default()))?;
        Ok(ExitCode::SUCCESS)
    })
}
