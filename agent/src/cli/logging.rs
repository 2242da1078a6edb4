//! The log of the long-running commands, `agent run` and `agent controller`.

use nodekeeper_core::text;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

pub fn to_stderr() {
    // Escape every field here, because our dependencies log too, and may quote a server.
    let escaped =
        debug_fn(|line, _, value| line.write_str(&text::printable(&format!("{value:?}"))));
    let logger = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .fmt_fields(escaped.delimited(" "))
        // Reporting a failed write would write to the same closed pipe, and panic.
        .log_internal_errors(false);
    // journald adds its own timestamp to each line.
    if std::env::var_os("JOURNAL_STREAM").is_some() {
        logger.without_time().init();
    } else {
        logger.init();
    }
}
