//! Makes a report, and unpacks it with the system's own `tar`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::machine::Machine;
use super::process::Process;

/// The contents of each file, by its path below the archive's one folder.
pub struct Report(pub BTreeMap<String, String>);

impl Machine {
    #[track_caller]
    pub fn report(&self) -> Report {
        self.run("report report.tar.gz").exited(0);
        self.unpack("report.tar.gz")
    }

    #[track_caller]
    pub fn anonymous_report(&self) -> Report {
        self.run("report --anonymous report.tar.gz").exited(0);
        self.unpack("report.tar.gz")
    }

    /// Leaves the files in the folder `nodekeeper-report`.
    #[track_caller]
    pub fn unpack(&self, archive: &str) -> Report {
        let listed =
            Process::start(self.program("tar").args(["-xvzf", archive])).finish().exited(0);
        let read = |path: &str| {
            (path.strip_prefix("nodekeeper-report/").unwrap().to_owned(), self.read(path))
        };
        Report(listed.stdout.lines().map(read).collect())
    }
}

impl Report {
    #[track_caller]
    pub fn text(&self, path: &str) -> &str {
        self.0.get(path).unwrap_or_else(|| panic!("no {path} in {:?}", self.0.keys()))
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(self.text(path)).unwrap()
    }

    /// The label and the kernel's lines of each set of evidence saved on `occasion`, oldest first.
    pub fn evidence(&self, occasion: &str) -> Vec<(Value, &str)> {
        let folders = self.0.keys().filter_map(|path| path.strip_suffix("label.json"));
        let read = |folder| {
            (self.json(&format!("{folder}label.json")), self.text(&format!("{folder}kernel.log")))
        };
        folders.map(read).filter(|(label, _)| label["occasion"] == occasion).collect()
    }

    /// The paths of the files that have `part`, in any case.
    pub fn files_with(&self, part: &str) -> Vec<&str> {
        let has_part = |text: &str| text.to_lowercase().contains(&part.to_lowercase());
        let files = self.0.iter().filter(|(path, text)| has_part(path) || has_part(text));
        files.map(|(path, _)| path.as_str()).collect()
    }
}
