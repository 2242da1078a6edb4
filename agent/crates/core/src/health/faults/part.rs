//! The piece of hardware that a fault belongs to, wherever it is plugged in.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// The GPUs of one board may share it, as do the ports of one adapter.
    pub serial: Option<String>,
    /// A GPU's UUID, or an RDMA device's GUID.
    pub uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The version of a GPU's VBIOS, or of an adapter's firmware.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
    /// The version of an NVIDIA GPU's infoROM image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inforom: Option<String>,
}

impl Part {
    /// What to call the part. The serial number comes first, since a vendor asks for that.
    pub fn id(&self) -> Option<&str> {
        self.serial.as_deref().or(self.uuid.as_deref())
    }

    /// Whether an id that both have tells them apart.
    pub(super) fn differs_from(&self, other: &Self) -> bool {
        let ids = [(&self.uuid, &other.uuid), (&self.serial, &other.serial)];
        ids.into_iter().any(|(own, others)| own.is_some() && others.is_some() && own != others)
    }
}
