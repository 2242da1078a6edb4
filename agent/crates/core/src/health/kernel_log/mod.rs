//! Errors that the GPU and NIC drivers write to the kernel log, from the start of this boot.

pub mod codes;
#[cfg(test)]
mod fuzz;
pub mod parse;

use self::codes::{Class, Judgement};
use serde::{Deserialize, Serialize};

use super::facts;
use super::settings::{Expect, HealthSettings};
use crate::model::finding::{Action, Finding, Severity};

/// Far more kinds of error than a real node logs. Repeats of one kind only raise its count.
const MAX_ENTRIES: usize = 256;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub unreadable: Option<String>,
    pub tally: Tally,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    /// The sequence number of the last record that has been counted.
    pub cursor: Option<u64>,
    /// Records that were overwritten before they could be read.
    pub missed: u64,
    entries: Vec<Entry>,
    /// The last reset that has been taken into account.
    #[serde(skip_serializing_if = "Option::is_none")]
    reset: Option<u64>,
    /// A stored cursor may be far behind what the last daemon read, so it cannot show a gap.
    #[serde(skip)]
    is_following: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Entry {
    error: Error,
    count: u64,
}

/// One kind of error on one device. It holds none of the line's text, which a job can influence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub device: Option<String>,
    pub kind: Kind,
    /// For codes whose meaning depends on the rest of the line.
    pub stated: Option<Judgement>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Xid(u32),
    Sxid(u32),
    OffTheBus,
    InitFailed,
    NvlinkDetect,
    NicHealth,
    NicCommandTimeout,
    NicWarning,
    NicPower,
    NicCable,
    NicTransmitTimeout,
    EfaAdminQueue,
}

pub enum Message {
    Error(Error),
    /// The driver says that this GPU no longer needs a reset, or that this NIC has recovered.
    Recovered(String),
}

impl Tally {
    /// Returns whether there is now a different set of errors.
    pub fn count(
        &mut self,
        sequence: u64,
        message: Option<Message>,
        settings: &HealthSettings,
    ) -> bool {
        let last = self.cursor.filter(|_| self.is_following);
        let gap = last.map_or(0, |last| sequence.saturating_sub(last).saturating_sub(1));
        self.is_following = true;
        (self.missed, self.cursor) = (self.missed.saturating_add(gap), Some(sequence));
        match message {
            None => false,
            Some(Message::Recovered(device)) => {
                let is_cured = |it: &mut Entry| {
                    it.error.device.as_ref() == Some(&device)
                        && (matches!(
                            it.error.kind,
                            Kind::Xid(154) | Kind::NicHealth | Kind::NicCommandTimeout
                        ) || it.error.judgement_under(settings).action == Action::ResetGpu)
                };
                self.entries.extract_if(.., is_cured).count() > 0
            }
            Some(Message::Error(error)) => self.add(error),
        }
    }

    fn add(&mut self, error: Error) -> bool {
        if let Some(entry) = self.entries.iter_mut().find(|entry| entry.error == error) {
            entry.count = entry.count.saturating_add(1);
            return false;
        }
        if self.entries.len() >= MAX_ENTRIES {
            // Noise must never crowd out a fatal error.
            let noise =
                self.entries.iter().position(|it| it.error.judgement().class != Class::Fatal);
            let Some(noise) = noise.filter(|_| error.judgement().class == Class::Fatal) else {
                return false;
            };
            self.entries.remove(noise);
        }
        self.entries.push(Entry { error, count: 1 });
        true
    }

    pub fn devices(&self) -> impl Iterator<Item = &String> {
        self.entries.iter().filter_map(|entry| entry.error.device.as_ref())
    }

    /// False if it has heard of this one.
    pub fn note_reset(&mut self, number: u64, gpus: &[&str]) -> bool {
        let is_news = self.reset.replace(number) != Some(number);
        if is_news {
            self.forget(|device| gpus.contains(&device));
        }
        is_news
    }

    pub fn forget(&mut self, is_meant: impl Fn(&str) -> bool) {
        self.entries.retain(|entry| !is_meant(entry.error.device.as_deref().unwrap_or_default()));
        self.missed = 0;
    }
}

pub fn findings(facts: &facts::Facts, settings: &HealthSettings, expect: &Expect) -> Vec<Finding> {
    let Facts { unreadable, tally } = &facts.kernel_log;
    let mut findings = Vec::new();
    if let Some(cause) = unreadable {
        let finding = Finding::unknown("kernel_log.unreadable", cause);
        let has_gpus = facts.gpu.has_any() || expect.gpus > Some(0);
        findings.push(if has_gpus {
            finding
        } else {
            Finding { severity: Severity::Warning, ..finding }
        });
    }
    if tally.missed > 0 {
        let message =
            format!("{} records were overwritten before they could be read", tally.missed);
        findings.push(Finding::warning("kernel_log.gap", Action::None, message));
    }
    let readable: Vec<_> = facts.gpu.identified().iter().map(|gpu| gpu.pci.to_string()).collect();
    let is_moot = |error: &Error| match error.kind {
        // The driver logs this beside the Xid.
        Kind::OffTheBus => tally
            .entries
            .iter()
            .any(|it| it.error.kind == Kind::Xid(79) && it.error.device == error.device),
        Kind::InitFailed => error.device.as_ref().is_some_and(|device| readable.contains(device)),
        _ => false,
    };
    findings.extend(
        tally.entries.iter().filter(|it| !is_moot(&it.error)).map(|it| it.finding(settings)),
    );
    findings
}

impl Error {
    fn judgement_under(&self, settings: &HealthSettings) -> Judgement {
        let overridden = match self.kind {
            Kind::Xid(code) => settings.xid.get(&code.into()),
            Kind::Sxid(code) => settings.sxid.get(&code.into()),
            _ => None,
        };
        overridden.map_or(self.judgement(), |it| it.over(self.judgement()))
    }
}

impl Entry {
    fn finding(&self, settings: &HealthSettings) -> Finding {
        let (check, title) = match self.error.kind {
            Kind::Xid(code) => ("gpu.xid", format!("Xid {code}: ")),
            Kind::Sxid(code) => ("gpu.sxid", format!("SXid {code}: ")),
            Kind::OffTheBus | Kind::InitFailed | Kind::NvlinkDetect => {
                ("gpu.kernel", String::new())
            }
            _ => ("nic.kernel", String::new()),
        };
        let Judgement { class, action } = self.error.judgement_under(settings);
        let times = if self.count > 1 { format!(" ({} times)", self.count) } else { String::new() };
        Finding {
            check: check.to_owned(),
            device: self.error.device.clone(),
            severity: class.severity(),
            action,
            message: format!("{title}{}{times}", self.error.meaning()),
        }
    }
}
