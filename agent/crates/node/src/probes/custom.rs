use nodekeeper_core::health::custom::{Check, Outcome};

use crate::host::{Host, probe_command};

pub async fn run(check: &Check, host: &Host) -> Outcome {
    let (code, said) = match probe_command::run(host, &check.command, check.timeout.get()).await {
        Ok(ending) => ending,
        Err(cause) => return Outcome::Unknown(cause),
    };
    let ending = || {
        code.map_or_else(
            || "the command was killed".into(),
            |code| format!("the command exited with {code}"),
        )
    };
    let message =
        said.lines().map(str::trim).find(|line| !line.is_empty()).map_or_else(ending, String::from);
    match code {
        Some(0) => Outcome::Passed,
        Some(1) => Outcome::Failed { message, action: check.action },
        _ => Outcome::Unknown(message),
    }
}
