use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::model::finding::Finding;

/// Something that a probe needed and could not read.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unreadable {
    pub device: Option<String>,
    pub cause: String,
}

impl Unreadable {
    pub fn new(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self { device: None, cause: format!("cannot read {}: {cause}", path.display()) }
    }

    pub fn on(self, device: &impl ToString) -> Self {
        Self { device: Some(device.to_string()), ..self }
    }

    pub fn finding(&self, check: &str) -> Finding {
        Finding { device: self.device.clone(), ..Finding::unknown(check, &self.cause) }
    }
}
