//! Turns a report into its files.

use serde::Serialize;
use serde_json::Value;

use super::contents::Report;
use super::pseudonyms::Pseudonyms;
use super::{free_text, summary};
use crate::health::kernel_log::excerpt::Line;
use crate::health::snapshot::Snapshot;
use crate::text;

pub struct File {
    pub path: String,
    pub contents: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot encode the report")]
    Json(#[from] serde_json::Error),
    #[error("cannot make the report anonymous")]
    Pseudonyms(#[from] regex::Error),
}

/// The form of a file. Its contents are held as JSON until they are anonymous.
#[derive(Clone, Copy)]
enum Format {
    Json,
    /// An array, with one item to a line.
    JsonLines,
    /// A string.
    Text,
}

struct Draft {
    path: String,
    format: Format,
    contents: Value,
}

impl Report {
    pub fn into_files(mut self) -> Result<Vec<File>, Error> {
        if !self.overview.anonymous {
            return Ok(self.into_drafts()?.into_iter().map(Draft::finish).collect());
        }
        self.remove_free_text();
        let hosts = [self.host_name.take(), Some(self.overview.node.clone())];
        let mut drafts = self.into_drafts()?;
        let contents = drafts.iter().map(|draft| &draft.contents);
        let mut pseudonyms = Pseudonyms::new(hosts.iter().flatten().map(String::as_str), contents)?;
        for draft in &mut drafts {
            pseudonyms.apply(&mut draft.contents);
        }
        Ok(drafts.into_iter().map(Draft::finish).collect())
    }

    fn remove_free_text(&mut self) {
        free_text::remove_from_findings(&mut self.overview.findings);
        free_text::remove_from_readings(&mut self.readings);
        free_text::remove_from_kernel_lines(&mut self.kernel_lines);
        free_text::remove_from_faults(&mut self.faults);
        self.history.iter_mut().for_each(free_text::remove_from_event);
        self.evidence.values_mut().for_each(free_text::remove_from_evidence);
    }

    fn into_drafts(self) -> serde_json::Result<Vec<Draft>> {
        let mut drafts = vec![
            Draft::new("", "summary.txt", Format::Text, summary::of(&self))?,
            Draft::new("", "report.json", Format::Json, self.overview)?,
            Draft::new("", "faults.json", Format::Json, self.faults)?,
            Draft::new("", "history.jsonl", Format::JsonLines, self.history)?,
        ];
        drafts.extend(Draft::of_moment("", &self.kernel_lines, Some(self.readings))?);
        for (number, evidence) in self.evidence {
            let folder = summary::evidence_folder(number, &evidence);
            drafts.push(Draft::new(&folder, "label.json", Format::Json, evidence.label)?);
            drafts.extend(Draft::of_moment(&folder, &evidence.kernel_lines, evidence.readings)?);
        }
        Ok(drafts)
    }
}

impl Draft {
    fn new(
        folder: &str,
        name: &str,
        format: Format,
        contents: impl Serialize,
    ) -> serde_json::Result<Self> {
        Ok(Self {
            path: format!("{folder}{name}"),
            format,
            contents: serde_json::to_value(contents)?,
        })
    }

    /// The files that show the node at one moment.
    fn of_moment(
        folder: &str,
        lines: &[Line],
        readings: Option<Snapshot>,
    ) -> serde_json::Result<Vec<Self>> {
        let mut drafts = vec![Self::new(folder, "kernel.log", Format::Text, kernel_log(lines))?];
        if let Some(readings) = readings {
            drafts.push(Self::new(folder, "readings.json", Format::Json, readings)?);
        }
        Ok(drafts)
    }

    fn finish(self) -> File {
        let contents = match (self.format, self.contents) {
            (Format::Text, Value::String(contents)) => text::printable_lines(&contents),
            (Format::JsonLines, Value::Array(items)) => {
                text::join(items.iter().map(|item| format!("{item}\n")), "")
            }
            (_, contents) => format!("{contents:#}\n"),
        };
        File { path: self.path, contents }
    }
}

/// The lines as `dmesg` prints them, with a note wherever some were left out.
fn kernel_log(lines: &[Line]) -> String {
    const MICROS_IN_A_SECOND: u64 = 1_000_000;
    let mut shown = Vec::new();
    let mut next = None;
    for Line { sequence, micros, text } in lines {
        if let Some(gap @ 1..) = next.map(|next| sequence.saturating_sub(next)) {
            let gap = text::count(gap.try_into().unwrap_or(usize::MAX), "line");
            shown.push(format!("-- {gap} left out --\n"));
        }
        next = Some(sequence.saturating_add(1));
        let (seconds, micros) = (micros / MICROS_IN_A_SECOND, micros % MICROS_IN_A_SECOND);
        shown.push(format!("[{seconds:5}.{micros:06}] {text}\n"));
    }
    shown.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_log_looks_like_dmesg_and_counts_its_gaps() {
        let lines = [(7, 1), (8, 2_500_000), (12, 123_456_000_000), (1, 0)]
            .map(|(sequence, micros)| Line { sequence, micros, text: format!("line {sequence}") });
        let expected = "[    0.000001] line 7\n[    2.500000] line 8\n-- 3 lines left out --\n\
            [123456.000000] line 12\n[    0.000000] line 1\n";
        assert_eq!(kernel_log(&lines), expected);
    }
}
