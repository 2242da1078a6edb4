//! The format of `hardware.json`, which carries health state from one daemon and boot to the next.

use serde::{Deserialize, Serialize};

use super::kernel_log::counts::ErrorCounts;
use super::learned::Learned;
use super::versioned::{self, ParseError};
use crate::model::time::BootId;
use crate::selftest::record::SelfTestRecord;

const VERSION: u64 = 1;

#[derive(Default, Serialize, Deserialize)]
pub struct HardwareFile {
    version: u64,
    /// The boot in which the file was written.
    boot: Option<BootId>,
    pub(super) learned: Learned,
    /// Stored because the kernel's ring buffer may have wrapped before the next daemon starts.
    #[serde(rename = "kernelLog")]
    pub(super) logged_errors: ErrorCounts,
    #[serde(rename = "selfTests", default, skip_serializing_if = "SelfTestRecord::is_empty")]
    pub self_tests: SelfTestRecord,
}

impl HardwareFile {
    pub(super) fn new(
        boot: Option<BootId>,
        learned: Learned,
        logged_errors: ErrorCounts,
        self_tests: SelfTestRecord,
    ) -> Self {
        Self { version: VERSION, boot, learned, logged_errors, self_tests }
    }

    /// If the file was written in another boot than `boot`, what held only for that one is dropped.
    pub fn parse(bytes: &[u8], boot: Option<&BootId>) -> Result<Self, ParseError> {
        let mut file: Self = versioned::parse(bytes, VERSION)?;
        if file.boot.as_ref() != boot {
            file.logged_errors = ErrorCounts::default();
            file.learned.start_new_boot();
        }
        Ok(file)
    }
}

#[test]
fn a_newer_file_is_too_new_even_if_its_shape_has_changed() {
    let error = |text: &str| HardwareFile::parse(text.as_bytes(), None).err();
    assert!(matches!(error(r#"{"version": 2, "learned": 7}"#), Some(ParseError::TooNew { .. })));
    assert!(matches!(error(r#"{"version": 1, "learned": 7}"#), Some(ParseError::Corrupt(_))));
}
