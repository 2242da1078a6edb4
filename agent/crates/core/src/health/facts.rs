use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{custom, gpu, kernel_log, learned, machine, nic, pci, trend};

/// All that is known, with no judgement in it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    /// The boot is so recent that links may still be coming up.
    pub settling: bool,
    pub gpu: gpu::Facts,
    pub links: nic::Facts,
    pub kernel_log: kernel_log::Facts,
    pub custom: BTreeMap<String, custom::Outcome>,
    pub machine: machine::Machine,
    pub learned: learned::Learned,
    /// Why the learned hardware could not be read or stored.
    pub memory_error: Option<String>,
    pub trends: trend::Trends,
}

impl Facts {
    /// Every name of every device that is or was here, with what findings call that device.
    pub fn device_names(&self) -> Vec<(String, String)> {
        let links = self.links.all().map(|link| (Some(link.name.clone()), link.device()));
        let learned =
            self.learned.links.values().map(|link| (Some(link.name.clone()), link.device.clone()));
        let gpus = self.learned.gpus.iter().map(|(pci, gpu)| (gpu.uuid.clone(), pci.to_string()));
        let logged = self.kernel_log.tally.devices().map(|device| (None, device.clone()));
        let names = |(name, device): (Option<String>, String)| {
            name.into_iter().chain([device.clone()]).map(move |it| (it, device.clone()))
        };
        links.chain(learned).chain(gpus).chain(logged).flat_map(names).collect()
    }

    pub fn device_named(&self, name: &str) -> Option<String> {
        let name = name.parse::<pci::PciAddress>().map_or_else(|_| name.to_owned(), String::from);
        self.device_names().into_iter().find(|(it, _)| *it == name).map(|(_, device)| device)
    }
}
