//! Off, wait, on, over Redfish.
//!
//! Each function gives up at the BMC's first error, and says whether the node may be off. The planner
//! then decides whether to try again.

use std::time::Duration;

use nodekeeper_core::model::power_cycle::{CycleState, Outcome};
use nodekeeper_core::model::time::Moment;
use tokio::time::{Instant, sleep};

use super::redfish::{Error, PowerState, System};
use crate::clock;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Lets the power rails drain, so that every device starts from cold.
const STAY_OFF: Duration = Duration::from_secs(5);
const ON_WITHIN: Duration = Duration::from_mins(1);

/// Sends the one `ForceOff` of a power cycle, and goes on to [`turn_on`].
pub async fn cycle(system: &System, until: Moment) -> Outcome {
    if system.found != PowerState::Off {
        match system.ask_for_off().await {
            Ok(()) => {}
            // Some BMCs refuse to turn off a system that has just gone off by itself.
            Err(error @ Error::Refused(status)) if !status.is_server_error() => {
                if !matches!(system.power().await, Ok(PowerState::Off)) {
                    return outcome(CycleState::Failed, &error);
                }
            }
            // The request may have been carried out, though its reply was lost or was an error.
            Err(error) => return outcome(CycleState::MayBeOff, &error),
        }
    }
    turn_on(system, until).await
}

/// Turns the system on if it is off, or goes off before `until`.
pub async fn turn_on(system: &System, until: Moment) -> Outcome {
    let steps = async {
        match await_power(system, PowerState::Off, until.since(clock::now())).await? {
            PowerState::Off => {}
            PowerState::On => {
                return Ok(outcome(
                    CycleState::Unconfirmed,
                    &"the BMC was never seen to report Off",
                ));
            }
            PowerState::Changing => {
                return Ok(outcome(CycleState::MayBeOff, &"the BMC reports neither On nor Off"));
            }
        }
        sleep(STAY_OFF).await;
        system.ask_for_on().await?;
        Ok(match await_power(system, PowerState::On, ON_WITHIN).await? {
            PowerState::On => outcome(CycleState::Done, &""),
            _ => outcome(CycleState::MayBeOff, &"the BMC accepted On, and does not report it"),
        })
    };
    steps.await.unwrap_or_else(|error: Error| outcome(CycleState::MayBeOff, &error))
}

/// Returns `wanted`, or else what the BMC says once the time is up.
async fn await_power(
    system: &System,
    wanted: PowerState,
    within: Duration,
) -> Result<PowerState, Error> {
    let deadline = Instant::now() + within;
    loop {
        let is_last_read = Instant::now() >= deadline;
        let power = system.power().await?;
        if power == wanted || is_last_read {
            return Ok(power);
        }
        sleep(POLL_INTERVAL).await;
    }
}

pub fn outcome(state: CycleState, cause: &impl ToString) -> Outcome {
    Outcome::new(state, clock::now(), cause.to_string())
}
