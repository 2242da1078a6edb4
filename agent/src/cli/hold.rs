//! `agent hold`: keeps maintenance off this node for a time.

use std::process::ExitCode;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use nodekeeper_core::model::author::Author;
use nodekeeper_core::model::hold::Hold;
use nodekeeper_core::model::period::Period;
use nodekeeper_node::engine::handle::Command;

use super::author::{parse_reason, user};
use super::confirmation::{Confirmation, send};
use super::output::Output;
use crate::config::Config;

// The flags that `agent hold` shares with `agent fleet hold`.
#[derive(clap::Args)]
pub struct Terms {
    /// A length of time (4h, 2d), or a moment (2027-01-04 08:00), in UTC unless it has an offset
    #[arg(long, value_name = "WHEN", value_parser = parse_until, required_unless_present = "release")]
    pub until: Option<Timestamp>,
    /// Why maintenance is held off. Shown in the status
    #[arg(long, value_name = "TEXT", value_parser = parse_reason, required_unless_present = "release")]
    pub reason: Option<String>,
    /// End the hold now
    #[arg(long, conflicts_with = "until")]
    release: bool,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    output: Output,
}

impl Terms {
    /// The hold that the flags describe, or `None` for `--release`.
    fn hold(&self, by: String) -> Option<Hold> {
        Some(Hold { until: self.until?, reason: self.reason.clone()?, by })
    }
}

fn parse_until(text: &str) -> Result<Timestamp, String> {
    let now = Timestamp::now();
    let until = if let Ok(period) = Period::try_from(text.to_owned()) {
        // Round up to a whole second, because that is how the time is shown.
        Timestamp::from_second(now.as_second() + 1)
            .and_then(|start| start.checked_add(period.get()))
    } else {
        parse_moment(text)
    };
    match until {
        Ok(until) if until > now => Ok(until),
        Ok(until) => Err(format!("{until:.0} has passed")),
        Err(_) => Err("expected up to a year (4h, 2d), or a moment (2027-01-04 08:00)".into()),
    }
}

/// A date and time, in UTC unless it has an offset.
fn parse_moment(text: &str) -> Result<Timestamp, jiff::Error> {
    text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?))
}

pub fn main(config: &Config, Arguments { terms, output }: &Arguments) -> anyhow::Result<ExitCode> {
    let hold = terms.hold(user());
    let confirmation = match &hold {
        Some(hold) => Confirmation {
            message: format!("on hold {hold}"),
            of_running_job: Some("has begun, and goes on"),
        },
        None => Confirmation { message: "the hold has ended".into(), of_running_job: None },
    };
    // A hold has its reason in itself.
    let author = Author { by: user(), note: terms.reason.clone().filter(|_| terms.release) };
    send(config, Command::Hold(hold), author, confirmation, *output)
}
