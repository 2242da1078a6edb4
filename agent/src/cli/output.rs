//! The `-o text|json` flag, and printing a command's result in the chosen format.

use super::terminal;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// How to print the report
    #[arg(global = true, short = 'o', long = "output", value_enum, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub fn is_json(self) -> bool {
        self.format == Format::Json
    }

    /// Prints one line of text, or `{"message": ...}`.
    pub fn say(self, message: &str) -> anyhow::Result<()> {
        self.print(&serde_json::json!({"message": message}), |_| {
            format!("{}\n", terminal::plain(message))
        })
    }

    /// Prints `report` as JSON, or as the text that `render` makes of it.
    pub fn print<T: serde::Serialize>(
        self,
        report: &T,
        render: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.is_json() { terminal::json(report, true)? } else { render(report) };
        Ok(terminal::print(&text)?)
    }
}
