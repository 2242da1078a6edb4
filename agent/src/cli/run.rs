//! `agent run`

use std::process::ExitCode;

use nodekeeper_core::text;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

use super::runtime::block_on;
use crate::config::Config;
use crate::daemon;

pub fn main(config: Config) -> anyhow::Result<ExitCode> {
    log_to_stderr();
    block_on(daemon::run(config))??;
    Ok(ExitCode::SUCCESS)
}

pub fn log_to_stderr() {
    // Reporting a failed write would write to the same closed pipe, and panic.
    let logger = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        // Also what our dependencies log, which may quote a server.
        .fmt_fields(
            debug_fn(|line, _, value| line.write_str(&text::printable(&format!("{value:?}"))))
                .delimited(" "),
        )
        .log_internal_errors(false);
    // The journal stamps each line itself.
    if std::env::var_os("JOURNAL_STREAM").is_some() {
        logger.without_time().init();
    } else {
        logger.init();
    }
}
