//! How a command ended, and what it printed.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled,
    TimedOut,
    /// With the reason.
    NotStarted(String),
}

#[derive(Debug, Clone)]
pub struct Finished<'a> {
    pub ending: Ending,
    /// As it was printed. A line that lacks its line end counts as cut short.
    pub stdout: &'a str,
    pub stderr: &'a str,
    /// Stdout went past the size limit.
    pub is_truncated: bool,
}

impl<'a> Finished<'a> {
    /// The lines of stdout that have their line end, trimmed. Any other may stop within a number.
    pub(super) fn whole_lines(&self) -> impl Iterator<Item = &'a str> {
        self.stdout.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(str::trim)
    }

    /// The lines of stdout and then those of stderr, trimmed.
    pub(super) fn all_lines(&self) -> impl Iterator<Item = &'a str> {
        self.stdout.lines().chain(self.stderr.lines()).map(str::trim)
    }

    /// `problem`, followed by the end of stderr, which is where programs give their reason.
    pub(super) fn explain(&self, problem: &str) -> String {
        let lines = self.stderr.lines().rev().map(str::trim).filter(|line| !line.is_empty());
        let mut last: Vec<_> = lines.take(2).collect();
        last.reverse();
        if last.is_empty() {
            return problem.to_owned();
        }
        format!("{problem} (stderr: {})", last.join(" / "))
    }

    /// Says that the output lacks `expected`, with what the command gave in its place.
    pub(super) fn lacks(&self, expected: &str) -> String {
        let problem = match self.ending {
            Ending::Exited(code) if code != 0 => {
                format!("the command exited with {code}, and did not print {expected}")
            }
            _ => format!("the command did not print {expected}"),
        };
        let last_line = self.stdout.lines().map(str::trim).rfind(|line| !line.is_empty());
        match last_line {
            Some(line) if self.stderr.trim().is_empty() => format!("{problem} (last line: {line})"),
            _ => self.explain(&problem),
        }
    }
}
