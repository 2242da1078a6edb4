//! What one pass read, as a file that gives the same verdict on any machine.

use std::path::Path;

use serde::{Deserialize, Serialize};
use sysinfo::System;

use super::{Expect, Facts, Health, judge, nic};
use crate::document::{BadFile, Source};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    snapshot_version: u32,
    /// For whoever reads a bug report. No rule looks at these two.
    os: Option<String>,
    kernel: Option<String>,
    expect: Expect,
    facts: Facts,
}

impl Snapshot {
    pub(super) fn new(facts: Facts, expect: Expect) -> Self {
        Self {
            snapshot_version: VERSION,
            os: System::long_os_version().ok(),
            kernel: System::kernel_version().ok(),
            expect,
            facts,
        }
    }

    pub fn load(path: &Path) -> Result<Self, BadFile> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Header {
            snapshot_version: u32,
        }
        let source = Source::read(path)?;
        if source.documents::<Header>()?.iter().any(|it| it.snapshot_version > VERSION) {
            return Err(source.error("a newer agent wrote this snapshot"));
        }
        source.documents()?.pop().ok_or_else(|| source.error("the file holds no snapshot"))
    }

    /// Leaves out whatever identifies one particular device.
    pub fn anonymise(&mut self) {
        self.facts.gpu.forget_identifiers();
    }

    pub fn judge(&self) -> Health {
        judge(&self.facts, &self.expect, &nic::SeenUp::default())
    }
}
