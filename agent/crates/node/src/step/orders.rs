//! The format of `orders.json`, in which the daemon tells a supervisor what to run.

use std::collections::BTreeMap;
use std::path::PathBuf;

use nodekeeper_core::model::package::OnTimeout;
use nodekeeper_core::model::period::Period;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Orders {
    /// The programs run in turn, until one fails.
    pub programs: Vec<Program>,
    pub env: BTreeMap<String, String>,
    pub work_dir: PathBuf,
    /// The time limit for each program.
    pub timeout: Period,
    #[serde(default)]
    pub on_timeout: OnTimeout,
    /// If this is set, the step runs nothing and fails with this message.
    #[serde(rename = "refusal")]
    pub error: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Program {
    /// What messages call the program.
    pub title: String,
    pub argv: Vec<String>,
    /// Whether this is a `needed` check, whose exit codes 0 and 1 are both answers.
    #[serde(rename = "isQuestion", default)]
    pub is_needed_check: bool,
    /// Whether this is a stage's `run`, which a failure need not name.
    #[serde(default)]
    pub is_run: bool,
    /// Whether the step goes on after this program has failed.
    #[serde(rename = "mayFail", default)]
    pub may_fail: bool,
}

impl Program {
    pub fn new(title: &str, argv: Vec<String>) -> Self {
        Self { title: title.into(), argv, is_needed_check: false, is_run: false, may_fail: false }
    }
}

impl Orders {
    /// Orders to run one command in `/`, with no extra variables.
    pub fn for_command(title: &str, argv: Vec<String>, timeout: Period) -> Self {
        Self {
            programs: vec![Program::new(title, argv)],
            env: BTreeMap::new(),
            work_dir: "/".into(),
            timeout,
            on_timeout: OnTimeout::Kill,
            error: None,
        }
    }
}
