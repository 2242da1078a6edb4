//! Printing: colour on a terminal only, aligned columns, and no panic on a closed pipe.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use nodekeeper_core::text;
use unicode_width::UnicodeWidthStr;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Writes to standard output. Ends the process if the pipe is closed, as `agent history | head`
/// expects.
pub fn print(text: &str) -> io::Result<()> {
    const AS_IF_BY_SIGPIPE: i32 = 141;
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            std::process::exit(AS_IF_BY_SIGPIPE)
        }
        other => other,
    }
}

/// Replaces what the terminal shows.
pub fn redraw(text: &str) -> io::Result<()> {
    const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";
    io::stdout().write_all(CLEAR_SCREEN)?;
    print(text)
}

/// Replaces the line that standard error's terminal shows. Empty text leaves a blank line to print on.
pub fn show_progress(text: &str) {
    const ERASE_LINE: &str = "\r\x1b[K";
    let mut stderr = io::stderr();
    if stderr.is_terminal() {
        drop(write!(stderr, "{ERASE_LINE}{}", text::printable(text)));
    }
}

/// Writes a line to standard error.
pub fn note(line: &str) {
    drop(writeln!(anstream::stderr(), "{line}"));
}

/// `value` as JSON, with a line end. Also escapes the control characters that JSON allows unescaped.
pub fn json(value: &impl serde::Serialize, pretty: bool) -> serde_json::Result<String> {
    let json =
        if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }?;
    let escape = |c: char| match c {
        '\u{7f}'.. if text::is_terminal_control(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    Ok(json.chars().chain(['\n']).map(escape).collect())
}

/// Text that is safe to print, with a style.
pub struct Cell {
    text: String,
    style: Style,
}

pub fn cell(text: impl fmt::Display, style: Style) -> Cell {
    Cell { text: text::printable(&text.to_string()), style }
}

pub fn plain(text: impl fmt::Display) -> Cell {
    cell(text, PLAIN)
}

impl Cell {
    /// In terminal columns: a CJK character takes two, and a combining accent none.
    fn width(&self) -> usize {
        self.text.width()
    }

    /// Adds spaces on the right, up to `width` columns.
    pub fn padded(mut self, width: usize) -> Self {
        self.text += &" ".repeat(width.saturating_sub(self.width()));
        self
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{:#}", self.style, self.text, self.style)
    }
}

/// Lines up the cells in columns. Empty cells at the end of a row are dropped.
pub fn table(indent: &str, rows: impl IntoIterator<Item = Vec<Cell>>) -> String {
    let mut rows: Vec<_> = rows.into_iter().collect();
    let mut widths: Vec<usize> = Vec::new();
    for row in &mut rows {
        while row.pop_if(|cell| cell.text.is_empty()).is_some() {}
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(row.iter()) {
            *width = cell.width().max(*width);
        }
    }
    let line = |mut row: Vec<Cell>| {
        let last = row.pop();
        let padded = row.into_iter().zip(&widths).map(|(cell, width)| cell.padded(*width));
        format!("{indent}{}\n", text::join(padded.chain(last), "  "))
    };
    rows.into_iter().map(line).collect()
}

pub fn header(titles: &[&str]) -> Vec<Cell> {
    titles.iter().map(|title| cell(title, DIM)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_escapes_the_characters_that_control_a_terminal() {
        let shown = json(&"é\x1b\u{9b}\u{202e}", true).unwrap();
        assert_eq!(shown, "\"é\\u001b\\u009b\\u202e\"\n");
    }

    #[test]
    fn columns_line_up_by_display_width() {
        let rows = ["更新中", "cafe\u{301}", "plain"].map(|name| vec![plain(name), plain("|")]);
        assert_eq!(table("", rows), "更新中  |\ncafe\u{301}    |\nplain   |\n");
    }

    #[test]
    fn padding_never_cuts_a_cell() {
        assert_eq!(plain("更新中").padded(4).to_string(), "更新中");
    }
}
