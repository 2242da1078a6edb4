//! Parses one record of the kernel log, and looks its text up in the table.

use super::error::{ErrorKind, LoggedError, Message};
use super::rule::Source;
use super::table::SOURCES;
use super::template::{Device, match_start};
use super::{devices, report, xid};

pub struct Record<'a> {
    pub sequence: u64,
    /// When it was logged, in microseconds since boot.
    pub micros: u64,
    /// The record has the kernel's facility, which user space cannot write.
    pub is_from_kernel: bool,
    pub text: &'a str,
}

/// Parses `priority,sequence,time,flags;text`. `None` for a record's continuation lines.
pub fn record(line: &str) -> Option<Record<'_>> {
    let (header, text) = line.split_once(';')?;
    let mut fields = header.split(',').map(|field| field.parse::<u64>().ok());
    let priority = fields.next()??;
    let sequence = fields.next()??;
    let micros = fields.next().flatten().unwrap_or_default();
    let facility = priority >> 3;
    Some(Record { sequence, micros, is_from_kernel: facility == 0, text: text.trim_end() })
}

/// What the text of a record says about the node, if anything.
pub fn message(text: &str) -> Option<Message> {
    xid::message(text)
        .or_else(|| SOURCES.iter().find_map(|source| message_from(source, text)))
        .or_else(|| report::detail(text).map(Message::ReportDetail))
}

fn message_from(source: &'static Source, text: &str) -> Option<Message> {
    let prefix = source.prefixes.iter().find_map(|prefix| match_start(prefix, text))?;
    let mut text = prefix.rest;
    while let Some(tag) = source.tags.iter().find_map(|tag| match_start(tag, text)) {
        text = tag.rest;
    }
    let device_if_matching = |line: &str| Some(prefix.device.or(match_start(line, text)?.device));

    for &(recovery, line) in source.recoveries {
        if let Some(Some(device)) = device_if_matching(line) {
            return Some(Message::Recovered(recovery, device.to_string()));
        }
    }
    let (rule, device) = source.rules.iter().find_map(|rule| {
        Some((rule, rule.lines.iter().find_map(|line| device_if_matching(line))?))
    })?;
    if matches!(device, Some(Device::Name(name)) if devices::is_not_hardware(name)) {
        return None;
    }
    Some(Message::Error(LoggedError {
        device: device.map(|device| device.to_string()),
        subject: None,
        kind: ErrorKind::Line(rule),
        stated: None,
    }))
}
