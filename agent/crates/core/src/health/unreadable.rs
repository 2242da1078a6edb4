//! A file or folder that a probe needed and could not read.

use std::fmt::Display;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::model::check::Check;
use crate::model::finding::Finding;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Unreadable {
    /// What findings call the device. `None` if its whole class or bus could not be listed.
    device: Option<String>,
    /// The name of the network interface, if the device is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    interface: Option<String>,
    cause: String,
}

impl Unreadable {
    pub fn new(path: &Path, cause: impl Display) -> Self {
        let cause = format!("cannot read {}: {cause}", path.display());
        Self { device: None, interface: None, cause }
    }

    pub fn on(self, device: impl Display) -> Self {
        Self { device: Some(device.to_string()), ..self }
    }

    pub fn of_interface(self, name: &str) -> Self {
        Self { interface: Some(name.to_owned()), ..self }
    }

    pub(super) fn is_whole_class(&self) -> bool {
        self.device.is_none()
    }

    pub(super) fn covers_device(&self, device: &str) -> bool {
        self.is_whole_class() || self.device.as_deref() == Some(device)
    }

    pub(super) fn covers_interface(&self, name: &str) -> bool {
        self.is_whole_class() || self.interface.as_deref() == Some(name)
    }

    pub(super) fn finding(&self, check: Check) -> Finding {
        Finding { device: self.device.clone(), ..Finding::unknown(check, &self.cause) }
    }
}

#[derive(Deserialize)]
struct Stored {
    device: Option<String>,
    interface: Option<String>,
    cause: String,
}

/// A snapshot from an older agent names the interface only in the path that `cause` quotes.
impl From<Stored> for Unreadable {
    fn from(Stored { device, interface, cause }: Stored) -> Self {
        let interface = interface.or_else(|| {
            let (_, below_class) = cause.split_once("/class/net/")?;
            let (name, _file) = below_class.split_once('/')?;
            Some(name.to_owned())
        });
        Self { device, interface, cause }
    }
}
