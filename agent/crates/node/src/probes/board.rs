//! Where every probe puts what it has read. Each change is judged and published at once.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nodekeeper_core::health::custom;
use nodekeeper_core::health::facts::Facts;
use nodekeeper_core::health::gauge::Gauge;
use nodekeeper_core::health::inventory::Inventory;
use nodekeeper_core::health::judge::judge;
use nodekeeper_core::health::learned::{Learned, Memory};
use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::health::summary::Health;
use nodekeeper_core::health::trend::Tracker;
use nodekeeper_core::model::time::{BootId, Uptime};
use tokio::sync::{Notify, watch};

use crate::host::clock;

#[derive(Debug)]
pub struct Pass {
    /// When the last full pass began. Some of the facts may be newer.
    pub started: Uptime,
    pub health: Health,
    /// `None` if NVML was left alone: such a pass is evidence of nothing.
    pub inventory: Option<Inventory>,
    /// The boot is so recent that links may still be coming up.
    pub is_settling: bool,
    pub gauges: Vec<Gauge>,
}

pub struct Board {
    pub settings: HealthSettings,
    boot: Option<BootId>,
    state: Mutex<State>,
    publisher: watch::Sender<Option<Arc<Pass>>>,
    /// There is something new to remember.
    pub unsaved: Notify,
    /// The kernel has logged a new kind of GPU error.
    pub alarm: Notify,
}

#[derive(Default)]
struct State {
    facts: Facts,
    tracker: Tracker,
    /// Nothing is published before there has been a full pass.
    last_pass: Option<Uptime>,
}

impl Board {
    pub fn new(
        settings: HealthSettings,
        boot: Option<BootId>,
        memory: Result<Memory, String>,
    ) -> Self {
        let mut facts = Facts::default();
        let not_yet = |check: &custom::Check| {
            (check.name.to_string(), custom::Outcome::Unknown("it has not run yet".into()))
        };
        facts.custom.extend(settings.custom.iter().map(not_yet));
        match memory {
            Ok(memory) => {
                (facts.learned, facts.kernel_log.tally) = (memory.learned, memory.kernel_log);
            }
            Err(cause) => facts.memory_error = Some(cause),
        }
        let state = Mutex::new(State { facts, ..State::default() });
        Self {
            settings,
            boot,
            state,
            publisher: watch::Sender::new(None),
            unsaved: Notify::new(),
            alarm: Notify::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn passes(&self) -> watch::Receiver<Option<Arc<Pass>>> {
        self.publisher.subscribe()
    }

    pub fn read<T>(&self, look: impl FnOnce(&Facts) -> T) -> T {
        look(&self.lock().facts)
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Facts) -> T) -> T {
        let mut state = self.lock();
        let result = change(&mut state.facts);
        self.publish(&mut state, false);
        result
    }

    /// Publishes only if `change` says that it changed something worth judging.
    pub fn update_if(&self, change: impl FnOnce(&mut Facts) -> bool) {
        let mut state = self.lock();
        if change(&mut state.facts) {
            self.publish(&mut state, false);
        }
    }

    pub fn complete_pass(&self, started: Uptime, change: impl FnOnce(&mut Facts)) {
        let mut state = self.lock();
        change(&mut state.facts);
        state.last_pass = Some(started);
        self.publish(&mut state, true);
    }

    fn publish(&self, state: &mut State, has_counters: bool) {
        let State { facts, tracker, last_pass: Some(started) } = state else { return };
        facts.trends = tracker.update(facts, has_counters, &self.settings, clock::uptime());
        let before = facts.learned.clone();
        facts.gpu.teach(&mut facts.learned);
        facts.links.teach(&mut facts.learned);
        if facts.learned != before {
            self.unsaved.notify_one();
        }
        let (health, inventory) = judge(facts, &self.settings);
        let inventory = (!facts.gpu.paused).then_some(inventory);
        let gauges = facts.gpu.gauges().chain(facts.links.gauges()).collect();
        self.publisher.send_replace(Some(Arc::new(Pass {
            started: *started,
            health,
            inventory,
            is_settling: facts.settling,
            gauges,
        })));
    }

    /// Takes one device, or all, as they now are for what they should be. False if there is no such.
    pub fn accept(&self, name: Option<&str>) -> bool {
        let mut state = self.lock();
        let device = name.map(|name| state.facts.device_named(name));
        if device == Some(None) {
            return false;
        }
        let device = device.flatten();
        let is_meant = |it: &str| device.as_deref().is_none_or(|device| device == it);
        let Learned { gpus, links, ecc_errors } = &mut state.facts.learned;
        gpus.retain(|pci, _| !is_meant(&pci.to_string()));
        ecc_errors.retain(|pci, _| !is_meant(&pci.to_string()));
        links.retain(|_, link| !is_meant(&link.device));
        state.facts.kernel_log.tally.forget(is_meant);
        state.tracker.forget(is_meant);
        state.facts.memory_error.take_if(|_| device.is_none());
        self.publish(&mut state, false);
        true
    }

    /// Forgets the errors of GPUs that have been reset, once for each `number`.
    pub fn note_reset(&self, number: u64, gpus: &[&str]) {
        self.update_if(|facts| {
            let is_news = facts.kernel_log.tally.note_reset(number, gpus);
            if is_news {
                facts.learned.ecc_errors.retain(|pci, _| !gpus.contains(&&*pci.to_string()));
                self.unsaved.notify_one();
            }
            is_news
        });
    }

    /// `None` while the stored one is unusable: it is left alone until a person decides.
    pub fn memory(&self) -> Option<Memory> {
        self.read(|facts| {
            let memory = Memory::new(
                self.boot.clone(),
                facts.learned.clone(),
                facts.kernel_log.tally.clone(),
            );
            facts.memory_error.is_none().then_some(memory)
        })
    }
}
