//! The flags, history and logs that NodeWright's agent keeps, under the same names.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use nodekeeper_core::model::package::nodewright::{Config, Step};
use nodekeeper_core::text::join;
use serde::{Deserialize, Serialize};

use crate::host::files::{self, Readers};

const LOGS_KEPT: usize = 5;

pub struct Records {
    pub root: PathBuf,
    /// `None` keeps no logs.
    pub logs: Option<PathBuf>,
}

#[derive(Default, Serialize, Deserialize)]
struct History {
    #[serde(rename = "current-version")]
    current: String,
    /// The newest first.
    history: Vec<serde_json::Value>,
}

pub fn write(path: &Path, contents: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), |it| files::make_durable_folder(it, Readers::Anyone))?;
    files::replace(path, contents.as_bytes(), Readers::Nobody)
}

/// As Python shows a string, since a flag's name is made from that.
fn python_text(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escape = |c: char| match c {
        '\\' | '\n' | '\r' | '\t' => c.escape_default().to_string(),
        _ if c == quote => format!("\\{c}"),
        _ if c.is_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.into(),
    };
    format!("{quote}{}{quote}", text.chars().map(escape).collect::<String>())
}

impl Records {
    pub fn shared_flag(&self, name: &str) -> PathBuf {
        self.root.join("flags").join(name)
    }

    fn flags(&self, config: &Config) -> PathBuf {
        self.shared_flag(&config.package_name).join(&*config.package_version)
    }

    pub fn flag(&self, config: &Config, step: &Step) -> PathBuf {
        let arguments = join(step.arguments.iter().map(|it| python_text(it)), ", ");
        let marker =
            BASE64_STANDARD.encode(format!("[{arguments}]_[{}]", join(&step.returncodes, ", ")));
        self.flags(config).join(format!("{}_{marker}", step.path.display()))
    }

    fn history_file(&self, config: &Config) -> PathBuf {
        self.root.join("history").join(format!("{}.json", config.package_name))
    }

    /// One that cannot be parsed is moved aside, and reads as empty.
    fn history(&self, config: &Config) -> io::Result<Option<History>> {
        let path = self.history_file(config);
        let Some(bytes) = files::if_present(fs::read(&path))? else { return Ok(None) };
        let set_aside =
            |_| fs::rename(&path, path.with_added_extension("backup")).map(|()| History::default());
        serde_json::from_slice(&bytes).or_else(set_aside).map(Some)
    }

    pub fn previous_version(&self, config: &Config) -> io::Result<String> {
        Ok(self.history(config)?.map_or_else(|| "unknown".into(), |it| it.current))
    }

    pub fn note_version(&self, config: &Config, version: &str) -> io::Result<()> {
        let mut history = self.history(config)?.unwrap_or_default();
        version.clone_into(&mut history.current);
        history
            .history
            .insert(0, serde_json::json!({"version": version, "time": Timestamp::now()}));
        write(&self.history_file(config), &serde_json::to_string(&history)?)
    }

    pub fn note_removal(&self, config: &Config) -> io::Result<()> {
        files::if_present(fs::remove_dir_all(self.flags(config)))?;
        self.note_version(config, "uninstalled")
    }

    /// A new log, in place of the oldest of its name. Without one, output still goes to ours.
    pub fn log(&self, name: &Path) -> Option<File> {
        let base = self.logs.as_ref()?.join(name);
        let (folder, prefix) = (base.parent()?, format!("{}-", base.file_name()?.display()));
        fs::create_dir_all(folder).ok()?;
        let is_ours = |it: &String| {
            it.strip_prefix(&prefix).is_some_and(|rest| rest.len() == "2026-01-01-000000.log".len())
        };
        let names =
            fs::read_dir(folder).ok()?.filter_map(|it| it.ok()?.file_name().into_string().ok());
        let mut older: Vec<_> = names.filter(is_ours).collect();
        older.sort_unstable();
        older
            .iter()
            .rev()
            .skip(LOGS_KEPT - 1)
            .for_each(|it| drop(fs::remove_file(folder.join(it))));
        let name = format!("{prefix}{}.log", Timestamp::now().strftime("%Y-%m-%d-%H%M%S"));
        files::private().append(true).open(folder.join(name)).ok()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn strings_are_shown_as_python_shows_them() {
        let shown = ["é b", "it's", "'\"", "a\\\n\u{1}"].map(super::python_text);
        assert_eq!(shown, ["'é b'", r#""it's""#, r#"'\'"'"#, r"'a\\\n\x01'"]);
    }
}
