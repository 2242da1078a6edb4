//! The parts that the node has now, and where the part of an earlier fault has gone.

use std::collections::BTreeMap;

use super::fault::Fault;
use super::part::Part;
use crate::health::facts::Facts;
use crate::health::nic::link::LinkKind;
use crate::model::check::Component;

/// The part that was last known at each address, by what findings call the device. A GPU that has
/// fallen off the bus can no longer be asked who it is.
#[derive(Debug, Default)]
pub struct Parts(BTreeMap<String, Part>);

/// Where the part that had a fault is now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place<'a> {
    /// What findings now call its device. `None` is the node as a whole.
    Here(Option<&'a str>),
    Replaced,
}

impl Parts {
    pub fn of(facts: &Facts) -> Self {
        let mut parts = BTreeMap::new();
        for (pci, gpu) in &facts.learned.gpus {
            let part = Part {
                serial: gpu.serial.clone(),
                uuid: gpu.uuid.clone(),
                model: gpu.name.clone(),
                firmware: gpu.vbios.clone(),
                inforom: gpu.inforom.clone(),
            };
            parts.insert(pci.to_string(), part);
        }
        // An interface is left out: it has only a MAC address, which a bond overwrites.
        for link in facts.learned.links.values().filter(|link| link.kind == LinkKind::Rdma) {
            let part = Part {
                serial: link.serial.clone(),
                uuid: link.guid().map(String::from),
                model: link.model.clone(),
                firmware: link.firmware.clone(),
                inforom: None,
            };
            parts.insert(link.device.clone(), part);
        }
        for link in facts.links.physical().filter(|link| link.kind == LinkKind::Rdma) {
            let part = Part {
                serial: link.serial.clone(),
                uuid: link.id.clone(),
                model: link.model.clone(),
                firmware: link.firmware.clone(),
                inforom: None,
            };
            parts.insert(link.device(), part);
        }
        for (device, serial) in facts.learned.host.drive_serials() {
            let part = Part { serial: Some(serial.to_owned()), ..Part::default() };
            parts.insert(device.to_owned(), part);
        }
        Self(parts)
    }

    pub fn into_map(self) -> BTreeMap<String, Part> {
        self.0
    }

    pub fn uuid_at(&self, device: &str) -> Option<&str> {
        self.0.get(device)?.uuid.as_deref()
    }

    /// Whether the part with `uuid` has left the node, and another is at its `device`.
    pub fn has_replaced(&self, device: &str, uuid: &str) -> bool {
        self.uuid_at(device).is_some()
            && self.0.values().all(|part| part.uuid.as_deref() != Some(uuid))
    }

    pub(super) fn at(&self, device: Option<&str>) -> Option<&Part> {
        self.0.get(device?)
    }

    /// A part is followed to another address by its UUID only, since a serial number may be shared.
    pub(super) fn locate<'a>(&'a self, fault: &'a Fault) -> Place<'a> {
        let device = fault.device.as_deref();
        let has_uuid = |part: &Part| part.uuid.is_some() && part.uuid == fault.part.uuid;
        let at_address = self.at(device);
        if at_address.is_some_and(has_uuid) {
            return Place::Here(device);
        }
        if let Some((moved_to, _)) = self.0.iter().find(|(_, part)| has_uuid(part)) {
            return Place::Here(Some(moved_to));
        }
        let is_replaced = match at_address {
            Some(part) => part.differs_from(&fault.part),
            // A missing GPU stays learned until another takes its place, or its loss is accepted.
            // An adapter that carries no data is never learned, so it may only be missing.
            None => {
                fault.part.uuid.is_some() && fault.check.component() != Some(Component::Network)
            }
        };
        if is_replaced { Place::Replaced } else { Place::Here(device) }
    }
}
