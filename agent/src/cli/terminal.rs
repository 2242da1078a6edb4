//! Printing: colour on a terminal only, aligned columns, and no panic on a closed pipe.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use nodekeeper_core::text;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Ends the process if the reader has gone, as `agent history | head` expects.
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

/// A line on standard error.
pub fn note(line: &str) {
    drop(writeln!(anstream::stderr(), "{line}"));
}

/// JSON and a line end. The control characters that JSON allows bare are escaped too.
pub fn json(value: &impl serde::Serialize, pretty: bool) -> serde_json::Result<String> {
    let json =
        if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }?;
    let escape = |c: char| match c {
        '\u{7f}'.. if text::steers_a_terminal(c) => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    Ok(json.chars().chain(['\n']).map(escape).collect())
}

/// Text that is safe to print, with a style.
pub struct Cell {
    text: String,
    style: Style,
}

pub fn cell(text: impl std::fmt::Display, style: Style) -> Cell {
    Cell { text: text::printable(&text.to_string()), style }
}

pub fn plain(text: impl std::fmt::Display) -> Cell {
    cell(text, PLAIN)
}

impl Cell {
    fn width(&self) -> usize {
        self.text.chars().count()
    }

    pub fn widened(mut self, width: usize) -> Self {
        self.text = format!("{:width$}", self.text);
        self
    }
}

impl std::fmt::Display for Cell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{:#}", self.style, self.text, self.style)
    }
}

/// Lines up the cells.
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
        let padded = row.into_iter().zip(&widths).map(|(cell, width)| cell.widened(*width));
        format!("{indent}{}\n", text::join(padded.chain(last), "  "))
    };
    rows.into_iter().map(line).collect()
}

pub fn header(titles: &[&str]) -> Vec<Cell> {
    titles.iter().map(|title| cell(title, DIM)).collect()
}

#[test]
fn json_cannot_steer_a_terminal() {
    let shown = json(&"é\x1b\u{9b}\u{202e}", true).unwrap();
    assert_eq!(shown, "\"é\\u001b\\u009b\\u202e\"\n");
}
