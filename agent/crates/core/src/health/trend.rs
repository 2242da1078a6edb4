//! What only shows over time: counters that grow, and conditions that last. Pure.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::facts::Facts;
use super::settings::HealthSettings;
use crate::model::time::Uptime;

const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
/// Rises closer together than this are kept as one, which bounds the memory.
const BUCKET: Duration = Duration::from_secs(10);
/// The counter of the drops that we saw ourselves.
pub const DROPS: &str = "drops";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trends {
    /// By device, then by counter. Only those that grew in the last hour.
    growth: BTreeMap<String, BTreeMap<String, Growth>>,
    /// Links that went down so recently that they may be straight back.
    pub just_dropped: BTreeSet<String>,
    /// GPUs whose hardware slowdown has lasted.
    pub slowed: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Growth {
    pub last_minute: u64,
    pub last_hour: u64,
}

impl Trends {
    pub fn growth(&self, device: &str, counter: &str) -> Growth {
        self.growth.get(device).and_then(|it| it.get(counter)).copied().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Tracker {
    counters: BTreeMap<(String, String), Counter>,
    /// For each link that has been up: since when it has been down, and how often it has dropped.
    links: BTreeMap<String, (Option<Uptime>, u64)>,
    slowed_since: BTreeMap<String, Uptime>,
}

struct Counter {
    value: u64,
    read_at: Uptime,
    /// The last reading was taken while growth did not count.
    was_excused: bool,
    /// When it rose, by how much, and how much of that falls within a minute.
    rises: VecDeque<(Uptime, u64, u64)>,
}

impl Counter {
    /// A lower value is a reset, and only sets a new baseline.
    fn observe(&mut self, value: u64, now: Uptime, is_excused: bool) {
        let counts = !std::mem::replace(&mut self.was_excused, is_excused) && !is_excused;
        let rise = if counts { value.saturating_sub(self.value) } else { 0 };
        let per_minute = rise.saturating_mul(60) / now.since(self.read_at).as_secs().max(60);
        match self.rises.back_mut() {
            _ if rise == 0 => {}
            Some(last) if now.since(last.0) < BUCKET => {
                *last = (last.0, last.1.saturating_add(rise), last.2.saturating_add(per_minute));
            }
            _ => self.rises.push_back((now, rise, per_minute)),
        }
        (self.value, self.read_at) = (value, now);
    }

    fn growth(&mut self, now: Uptime) -> Growth {
        self.rises.retain(|(at, ..)| now.since(*at) < HOUR);
        let recent = self.rises.iter().filter(|(at, ..)| now.since(*at) < MINUTE);
        Growth {
            last_minute: recent.map(|rise| rise.2).fold(0, u64::saturating_add),
            last_hour: self.rises.iter().map(|rise| rise.1).fold(0, u64::saturating_add),
        }
    }
}

impl Tracker {
    /// `has_counters` says that the facts' counters have just been read.
    pub fn update(
        &mut self,
        facts: &Facts,
        has_counters: bool,
        settings: &HealthSettings,
        now: Uptime,
    ) -> Trends {
        let mut readings = Vec::new();
        for link in facts.links.distinct() {
            if link.up || self.links.contains_key(&link.key()) {
                let (down_since, drops) = self.links.entry(link.key()).or_default();
                *drops += u64::from(!link.up && down_since.is_none());
                *down_since = (!link.up).then(|| down_since.unwrap_or(now));
                readings.push((link.key(), DROPS.to_owned(), *drops));
            }
            let counters = link.counters.iter().filter(|_| has_counters);
            readings.extend(counters.map(|(name, value)| (link.key(), name.clone(), *value)));
        }
        readings.extend(facts.gpu.counters().filter(|_| has_counters));
        // Links bounce and counters jump during a boot and during our own maintenance.
        let is_excused = facts.settling || facts.gpu.paused;
        for (device, name, value) in readings {
            // The first reading is a baseline, and is never judged.
            let first =
                || Counter { value, read_at: now, was_excused: false, rises: VecDeque::new() };
            self.counters
                .entry((device, name))
                .or_insert_with(first)
                .observe(value, now, is_excused);
        }
        self.links.retain(|key, _| facts.links.all().any(|link| link.key() == *key));
        self.counters.retain(|_, counter| now.since(counter.read_at) < HOUR);

        let slowed: BTreeSet<_> = facts.gpu.slowed().collect();
        self.slowed_since.retain(|gpu, _| slowed.contains(gpu));
        for gpu in slowed {
            self.slowed_since.entry(gpu).or_insert(now);
        }
        self.trends(settings, now)
    }

    /// A link's key has its device between slashes, and a GPU's is its address.
    pub fn forget(&mut self, is_meant: impl Fn(&str) -> bool) {
        let stays = |key: &str| !key.split('/').any(&is_meant);
        self.counters.retain(|(key, _), _| stays(key));
        self.links.retain(|key, _| stays(key));
        self.slowed_since.retain(|key, _| stays(key));
    }

    fn trends(&mut self, settings: &HealthSettings, now: Uptime) -> Trends {
        let mut trends = Trends::default();
        for ((device, name), counter) in &mut self.counters {
            if let growth @ Growth { last_hour: 1.., .. } = counter.growth(now) {
                trends.growth.entry(device.clone()).or_default().insert(name.clone(), growth);
            }
        }
        let is_recent =
            |since: &Option<Uptime>| since.is_some_and(|it| now.since(it) < settings.link_debounce);
        trends.just_dropped.extend(
            self.links.iter().filter(|(_, it)| is_recent(&it.0)).map(|(key, _)| key.clone()),
        );
        let has_lasted = |since: &Uptime| now.since(*since) >= settings.slowdown_fatal_after.get();
        trends.slowed.extend(
            self.slowed_since.iter().filter(|(_, it)| has_lasted(it)).map(|(gpu, _)| gpu.clone()),
        );
        trends
    }
}

#[test]
fn growth_survives_a_reset_and_ages_out() {
    let at = |seconds| Uptime(0) + Duration::from_secs(seconds);
    let mut counter =
        Counter { value: 900, read_at: at(0), was_excused: false, rises: VecDeque::new() };
    // A rise, a reset, and a rise that took ten minutes.
    for (value, seconds) in [(910, 30), (0, 60), (100, 660)] {
        counter.observe(value, at(seconds), false);
    }
    let growth = [660, 3700, 4300].map(|seconds| counter.growth(at(seconds)));
    assert_eq!(growth.map(|it| (it.last_minute, it.last_hour)), [(10, 110), (0, 100), (0, 0)]);
}
