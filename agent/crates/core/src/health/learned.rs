//! The hardware that the node has been seen to have, and is therefore expected to keep.

use std::collections::BTreeMap;
use std::mem;

use serde::{Deserialize, Serialize};

use super::WHOLE_NODE;
use super::amd::facts::AmdFacts;
use super::gpu::facts::GpuFacts;
use super::host::learned::LearnedHost;
use super::identity::{self, Identity};
use super::nic::facts::LinkFacts;
use super::nic::link::{Link, LinkKey, LinkKind, LinkLayer, Role};
use super::pci::PciAddress;
use super::settings::Expect;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Learned {
    pub gpus: BTreeMap<PciAddress, LearnedGpu>,
    pub links: BTreeMap<LinkKey, LearnedLink>,
    /// Uncorrectable ECC errors of this boot that the driver may since have forgotten.
    pub ecc_errors: BTreeMap<PciAddress, u64>,
    /// The most NVSwitches that have been on the bus at once.
    pub nvswitches: usize,
    /// The `nvidia_peermem` module has been loaded.
    pub peermem: bool,
    pub host: LearnedHost,
    /// False in an older agent's file, where `health.expect` replaced the devices of its kind. That
    /// file may still list some that were retired long ago.
    pub is_pruned: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LearnedGpu {
    pub name: Option<String>,
    pub uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vbios: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inforom: Option<String>,
    /// The most NVLinks that have been up at once.
    pub nvlinks: u64,
    /// The same for an AMD GPU.
    pub xgmi_links: u64,
    /// The AMD GPU has shown its counts of memory errors.
    pub counts_errors: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LearnedLink {
    pub kind: LinkKind,
    pub name: String,
    pub label: String,
    pub device: String,
    /// The link has been up in this boot.
    pub seen_this_boot: bool,
    /// The host has had the link in this boot, whether up or not.
    #[serde(default)]
    pub present_this_boot: bool,
    #[serde(default)]
    pub layer: Option<LinkLayer>,
    #[serde(default)]
    pub model: Option<String>,
    #[serde(default)]
    pub id: Option<String>,
    #[serde(default)]
    pub is_hot_plugged: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
}

impl LearnedGpu {
    /// Takes in a UUID that has been read. What was known of another GPU at this address goes.
    fn identify(&mut self, uuid: Option<&String>) {
        if uuid.is_some() && self.uuid.as_ref() != uuid {
            (self.serial, self.vbios, self.inforom) = (None, None, None);
            self.uuid = uuid.cloned();
        }
    }
}

impl LearnedLink {
    /// The part of `id` that names the card. See [`Link::lasting_id`].
    pub(super) fn guid(&self) -> Option<&str> {
        Some(self.id.as_ref()?.rsplit_once('/')?.0)
    }
}

/// A value that could not be read this time stays as it was.
fn update(known: &mut Option<String>, read: Option<&String>) {
    if read.is_some() {
        *known = read.cloned();
    }
}

/// What a link has in common with one that may replace it.
#[derive(PartialEq)]
enum Likeness<'a> {
    Port { layer: Option<LinkLayer>, model: Option<&'a str> },
    Interface { name: &'a str },
}

impl<'a> Likeness<'a> {
    fn new(
        kind: LinkKind,
        layer: Option<LinkLayer>,
        model: Option<&'a str>,
        name: &'a str,
    ) -> Self {
        match kind {
            LinkKind::Rdma => Self::Port { layer, model },
            LinkKind::Net => Self::Interface { name },
        }
    }
}

impl Learned {
    /// Drops, once, the devices that `expect` hid from an older agent's checks. Those that are
    /// there are learned again.
    pub(super) fn prune(&mut self, expect: &Expect, gpus: &GpuFacts) {
        if mem::replace(&mut self.is_pruned, true) {
            return;
        }
        if expect.gpus.is_some() {
            let on_bus = gpus.bus.all_gpus().map(|gpu| gpu.pci);
            let present: Vec<_> = on_bus.chain(gpus.readings().map(|(pci, _)| pci)).collect();
            self.gpus.retain(|pci, _| present.contains(pci));
        }
        self.links.retain(|_, link| match link.kind {
            LinkKind::Rdma => expect.rdma_ports.is_none(),
            LinkKind::Net => expect.nics.is_empty(),
        });
    }

    /// Moves each GPU to the address that it has now, and adds what is new.
    pub(super) fn learn_gpus(&mut self, facts: &GpuFacts, amd: &AmdFacts) {
        let mut present: BTreeMap<_, _> = facts.bus.all_gpus().map(|gpu| (gpu.pci, None)).collect();
        present.extend(facts.devices().filter_map(|gpu| Some((gpu.pci?, gpu.uuid.as_deref()))));
        present.extend(amd.gpus.iter().map(|(&pci, gpu)| (pci, gpu.unique_id.as_deref())));
        let identity = |key, id| Identity { key, id, likeness: Some(()) };
        let moves = identity::follow(
            self.gpus.iter().map(|(&pci, gpu)| identity(pci, gpu.uuid.as_deref())),
            present.iter().map(|(&pci, &id)| identity(pci, id)),
        );
        self.gpus = identity::apply(&moves, mem::take(&mut self.gpus));
        for pci in present.into_keys() {
            self.gpus.entry(pci).or_default();
        }
        self.nvswitches = self.nvswitches.max(facts.bus.nvswitches.len());
        self.learn_nvidia_gpus(facts);
        self.learn_amd_gpus(amd);
    }

    fn learn_amd_gpus(&mut self, facts: &AmdFacts) {
        for (pci, read) in facts.gpus.iter().filter(|(_, gpu)| gpu.unreadable.is_none()) {
            let gpu = self.gpus.entry(*pci).or_default();
            gpu.name.clone_from(&read.name);
            gpu.identify(read.unique_id.as_ref());
            update(&mut gpu.serial, read.serial.as_ref());
            update(&mut gpu.vbios, read.vbios.as_ref());
            gpu.xgmi_links = gpu.xgmi_links.max(read.xgmi_links_up.unwrap_or(0));
            gpu.counts_errors |= read.counts_memory_errors();
        }
    }

    fn learn_nvidia_gpus(&mut self, facts: &GpuFacts) {
        for device in facts.devices() {
            let Some(pci) = device.pci else { continue };
            let readings = &device.readings;
            let gpu = self.gpus.entry(pci).or_default();
            gpu.identify(device.uuid.as_ref());
            update(&mut gpu.name, device.name.as_ref());
            update(&mut gpu.serial, device.serial.as_ref());
            update(&mut gpu.vbios, readings.vbios.as_ref());
            update(&mut gpu.inforom, readings.inforom.as_ref());
            if let Ok(up) = readings.nvlinks_up.get() {
                gpu.nvlinks = gpu.nvlinks.max(up);
            }
            // Without persistence mode, the driver may reset its count as soon as the probe exits.
            if readings.persistence_mode.get() == Ok(false)
                && let Ok(errors @ 1..) = readings.uncorrectable_ecc_errors.get()
            {
                self.ecc_errors.insert(pci, errors);
            }
        }
    }

    pub(super) fn learn_links(&mut self, facts: &LinkFacts) {
        self.links.retain(|key, learned| {
            let is_detached = learned.is_hot_plugged && facts.detached.contains(&learned.device);
            // An older agent took a port's management planes for ports.
            let is_virtual = |link: &Link| {
                link.role == Role::Virtual && link.name == learned.name && link.key() == *key
            };
            !is_detached && !facts.all().any(is_virtual)
        });
        self.follow_links(facts);
        for link in facts.physical() {
            if !link.up {
                self.links.entry(link.key()).and_modify(|learned| learned.present_this_boot = true);
            } else if link.role == Role::Data {
                let learned = LearnedLink {
                    kind: link.kind,
                    name: link.name.clone(),
                    label: link.label(),
                    device: link.device(),
                    seen_this_boot: true,
                    present_this_boot: true,
                    layer: link.layer,
                    model: link.model.clone(),
                    id: link.lasting_id(),
                    is_hot_plugged: link.is_hot_plugged(),
                    serial: link.serial.clone(),
                    firmware: link.firmware.clone(),
                };
                self.links.insert(link.key(), learned);
            } else {
                // A link that came up before its route or its bond was taken for a data link.
                self.links.remove(&link.key());
            }
        }
    }

    /// Moves each link to the key that it has now. Only a boot can bring another card in its place.
    fn follow_links(&mut self, facts: &LinkFacts) {
        let present: Vec<_> =
            facts.physical().map(|link| (link.key(), link.lasting_id(), link)).collect();
        let present = present.iter().map(|(key, id, link)| Identity {
            key: key.clone(),
            id: id.as_deref(),
            likeness: (link.up && link.role == Role::Data)
                .then(|| Likeness::new(link.kind, link.layer, link.model.as_deref(), &link.name)),
        });
        let earlier = self.links.iter().map(|(key, link)| Identity {
            key: key.clone(),
            id: link.id.as_deref(),
            likeness: (!link.seen_this_boot && facts.detached.contains(&link.device))
                .then(|| Likeness::new(link.kind, link.layer, link.model.as_deref(), &link.name)),
        });
        let moves = identity::follow(earlier, present);
        self.links = identity::apply(&moves, mem::take(&mut self.links));
        for (key, link) in &mut self.links {
            key.device().clone_into(&mut link.device);
        }
    }

    /// Forgets the devices that `is_selected` picks, by what findings call them.
    pub(super) fn forget(&mut self, is_selected: impl Fn(&str) -> bool) {
        self.gpus.retain(|pci, _| !is_selected(&pci.to_string()));
        self.links.retain(|_, link| !is_selected(&link.device));
        // These have no name of their own, so they go only with everything else.
        if is_selected(WHOLE_NODE) {
            (self.nvswitches, self.peermem) = (0, false);
        }
        self.forget_ecc_errors(is_selected);
    }

    pub(super) fn forget_ecc_errors(&mut self, is_selected: impl Fn(&str) -> bool) {
        self.ecc_errors.retain(|pci, _| !is_selected(&pci.to_string()));
    }

    /// Drops what holds for only one boot.
    pub(super) fn start_new_boot(&mut self) {
        self.ecc_errors.clear();
        self.host.start_new_boot();
        for link in self.links.values_mut() {
            (link.seen_this_boot, link.present_this_boot) = (false, false);
        }
    }
}
