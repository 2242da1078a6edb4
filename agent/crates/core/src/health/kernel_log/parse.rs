//! Reads one record of the kernel log. Pure.
//!
//! A job chooses its own process name, and the driver prints it in the middle of a line. So the
//! device and the code are taken from the very start of a message, and all else from its very end.

use super::codes::{DRAIN, Judgement, REBOOT, RESET, WARN};
use super::{Error, Kind, Message};
use crate::health::pci::PciAddress;

pub struct Record<'a> {
    pub sequence: u64,
    /// User space cannot write a record of this facility.
    pub is_from_kernel: bool,
    pub text: &'a str,
}

/// From `priority,sequence,time,flags;text`. `None` for a record's continuation lines.
pub fn record(line: &str) -> Option<Record<'_>> {
    let (header, text) = line.split_once(';')?;
    let mut fields = header.split(',').map(|field| field.parse::<u64>().ok());
    let (priority, sequence) = (fields.next()??, fields.next()??);
    Some(Record { sequence, is_from_kernel: priority >> 3 == 0, text: text.trim_end() })
}

/// Some of the kernel's own lines, such as a segfault's, start with a process's name and go on to quote
/// its file. So a match must rest on more than the first 15 bytes, and on nothing further in.
pub fn message(text: &str) -> Option<Message> {
    if let Some(rest) = text.strip_prefix("NVRM: ") {
        return rest.strip_prefix("Xid (").map_or_else(|| gpu_driver(rest), xid);
    }
    let (source, rest) = text.split_once(": ")?;
    let mut words = source.split(' ');
    match (words.next()?, words.next()) {
        (switch, None) if switch.starts_with("nvidia-nvswitch") => {
            sxid(rest.strip_prefix("SXid (")?)
        }
        ("mlx5_core", Some(device)) => mlx5(address(device)?, rest),
        // The `ena` driver prints the same words about an ordinary interface.
        ("infiniband" | "efa", Some(device)) => {
            let is_dead = rest.starts_with("Admin queue is closed")
                || rest.starts_with("Wait for completion (polling) timeout");
            is_dead.then(|| {
                error(
                    Some(address(device).unwrap_or_else(|| device.chars().take(64).collect())),
                    Kind::EfaAdminQueue,
                    None,
                )
            })
        }
        _ => None,
    }
}

fn error(device: Option<String>, kind: Kind, stated: Option<Judgement>) -> Message {
    Message::Error(Error { device, kind, stated })
}

/// An Xid line leaves the function out.
fn address(text: &str) -> Option<String> {
    let text = text.strip_prefix("PCI:").unwrap_or(text);
    text.parse::<PciAddress>().or_else(|_| format!("{text}.0").parse()).ok().map(String::from)
}

/// From `PCI:0000:3c:00 GPU-I:03): 94, ...`: the device, the code and the rest.
fn coded(text: &str) -> Option<(String, u32, &str)> {
    let (place, rest) = text.split_once("): ")?;
    let (code, rest) = rest.split_once(',').unwrap_or((rest, ""));
    Some((address(place.split(' ').next()?)?, code.parse().ok()?, rest.trim_start()))
}

fn hex(text: &str) -> Option<u32> {
    u32::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
}

fn xid(text: &str) -> Option<Message> {
    let (device, code, rest) = coded(text)?;
    let stated = match code {
        74 => is_harmless_nvlink_error(rest).then_some(WARN),
        144..=150 => {
            let mut before_link =
                rest.split_whitespace().rev().skip_while(|word| !matches!(*word, "XC0" | "XC1"));
            (before_link.nth(1) == Some("Fatal")).then_some(RESET)
        }
        154 => match rest.rsplit_once(" to ").and_then(|(_, to)| hex(to.split(' ').next()?)) {
            Some(0) => return Some(Message::Recovered(device)),
            Some(1 | 4) => Some(RESET),
            Some(2) => Some(REBOOT),
            Some(3) => Some(DRAIN),
            _ => None,
        },
        _ => None,
    };
    Some(error(Some(device), Kind::Xid(code), stated))
}

/// The line ends with seven registers. Some of their bits only echo an error from elsewhere.
fn is_harmless_nvlink_error(text: &str) -> bool {
    const HARMLESS: [u32; 7] =
        [1 | 1 << 23 | 1 << 30, 0, 0, 0, 1 << 20 | 1 << 23 | 1 << 26 | 1 << 29, 0, 0];
    let list =
        text.strip_suffix(')').and_then(|it| it.rsplit_once('(')).map_or("", |(_, list)| list);
    let registers: Vec<_> = list.split(',').map_while(hex).collect();
    registers.len() == HARMLESS.len()
        && registers.iter().any(|bits| *bits != 0)
        && registers.iter().zip(HARMLESS).all(|(bits, harmless)| bits & !harmless == 0)
}

fn sxid(text: &str) -> Option<Message> {
    let (device, code, rest) = coded(text)?;
    // These go on describing the error of an earlier line.
    let is_detail = rest.starts_with("Severity ") || rest.starts_with("Data ");
    (!is_detail)
        .then(|| error(Some(device), Kind::Sxid(code), rest.starts_with("Fatal").then_some(REBOOT)))
}

fn gpu_driver(text: &str) -> Option<Message> {
    if let Some((device, rest)) =
        text.strip_prefix("The NVIDIA GPU ").and_then(|it| it.split_once('\\'))
    {
        return rest.contains("fallen off the bus").then_some(error(
            Some(address(device)?),
            Kind::OffTheBus,
            None,
        ));
    }
    if text.starts_with("knvlinkUpdatePostRxDetect")
        && text.contains("Failed to update Rx Detect Link mask")
    {
        return Some(error(None, Kind::NvlinkDetect, None));
    }
    let (device, rest) = text.strip_prefix("GPU ")?.split_once(": ")?;
    let starts = [
        ("GPU has fallen off the bus", Kind::OffTheBus),
        ("RmInitAdapter failed", Kind::InitFailed),
    ];
    let (_, kind) = starts.into_iter().find(|(start, _)| rest.starts_with(start))?;
    Some(error(Some(address(device)?), kind, None))
}

/// Function names and line numbers differ from kernel to kernel, so only the words are matched.
fn mlx5(device: String, text: &str) -> Option<Message> {
    const PHRASES: [(&str, Kind); 9] = [
        ("health compromised", Kind::NicHealth),
        ("unrecoverable hardware error", Kind::NicHealth),
        ("Fatal error", Kind::NicHealth),
        ("timeout. Will cause a leak", Kind::NicCommandTimeout),
        ("Health issue observed", Kind::NicWarning),
        ("insufficient power", Kind::NicPower),
        ("Cable error", Kind::NicCable),
        ("TX timeout detected", Kind::NicTransmitTimeout),
        ("NETDEV WATCHDOG", Kind::NicTransmitTimeout),
    ];
    if text.ends_with("health recovery succeeded") {
        return Some(Message::Recovered(device));
    }
    PHRASES
        .into_iter()
        .find(|(phrase, _)| text.contains(phrase))
        .map(|(_, kind)| error(Some(device), kind, None))
}
