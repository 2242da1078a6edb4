//! Other programs that reboot a node, and whether each is switched on. Pure.

use nodekeeper_core::text::join;

use super::apt;
use crate::doctor::report::{RUN_AS_ROOT, Row};

const CHECK: &str = "rebooters";
/// This timer installs updates whatever `apply_updates` says.
const DNF_INSTALL_TIMER: &str = "dnf-automatic-install.timer";

/// Something on the host that shows that a tool runs: a program, a systemd unit or a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    Installed(&'static str),
    Enabled(&'static str),
    Running(&'static str),
}

pub enum SettingsSource {
    File(&'static str),
    /// Files that are read in the order of their names. A file hides one of the same name in an earlier folder.
    DropIns {
        folders: &'static [&'static str],
        extensions: &'static [&'static str],
    },
}

pub struct Tool {
    name: &'static str,
    pub evidence: &'static [Evidence],
    /// A later source overrides an earlier one.
    pub settings: &'static [SettingsSource],
    /// Whether the tool reboots the node, given that it runs.
    reboots: fn(&Found) -> bool,
    fix: &'static str,
}

pub struct Found {
    pub evidence: Vec<Evidence>,
    /// The text of all the tool's settings files, in order.
    pub settings: String,
}

/// The result of looking for one tool on the host.
pub struct Search {
    pub tool: &'static Tool,
    pub found: Result<Found, String>,
}

pub static TOOLS: [Tool; 6] = [
    Tool {
        name: "unattended-upgrades",
        evidence: &[Evidence::Installed("/usr/bin/unattended-upgrade")],
        settings: &[
            SettingsSource::DropIns {
                folders: &["/etc/apt/apt.conf.d"],
                extensions: &["", "conf"],
            },
            SettingsSource::File("/etc/apt/apt.conf"),
        ],
        reboots: |found| {
            let value = |key| apt::value(&found.settings, key);
            value("Unattended-Upgrade::Automatic-Reboot").is_some_and(is_yes)
                && value("APT::Periodic::Enable") != Some("0")
                && value("APT::Periodic::Unattended-Upgrade") != Some("0")
        },
        fix: "set Unattended-Upgrade::Automatic-Reboot to \"false\" in /etc/apt/apt.conf.d",
    },
    Tool {
        name: "dnf-automatic",
        evidence: &[
            Evidence::Enabled("dnf-automatic.timer"),
            Evidence::Enabled("dnf5-automatic.timer"),
            Evidence::Enabled(DNF_INSTALL_TIMER),
        ],
        settings: &[
            SettingsSource::File("/usr/share/dnf5/dnf5-plugins/automatic.conf"),
            SettingsSource::File("/etc/dnf/automatic.conf"),
        ],
        reboots: |found| {
            found.value("commands.reboot").is_some_and(|when| when != "never")
                && (found.value("commands.apply_updates").is_some_and(is_yes)
                    || found.evidence.contains(&Evidence::Enabled(DNF_INSTALL_TIMER)))
        },
        fix: "set `reboot = never` in /etc/dnf/automatic.conf",
    },
    Tool {
        name: "zincati",
        evidence: &[Evidence::Enabled("zincati.service"), Evidence::Running("zincati")],
        settings: &[SettingsSource::DropIns {
            folders: &[
                "/usr/lib/zincati/config.d",
                "/etc/zincati/config.d",
                "/run/zincati/config.d",
            ],
            extensions: &["toml"],
        }],
        reboots: |found| found.value("updates.enabled") != Some("false"),
        fix: "set `enabled = false` under [updates] in /etc/zincati/config.d/90-off.toml",
    },
    Tool {
        name: "locksmithd",
        evidence: &[Evidence::Enabled("locksmithd.service"), Evidence::Running("locksmithd")],
        settings: &[
            SettingsSource::File("/usr/share/flatcar/update.conf"),
            SettingsSource::File("/etc/coreos/update.conf"),
            SettingsSource::File("/etc/flatcar/update.conf"),
        ],
        reboots: |found| found.value("REBOOT_STRATEGY") != Some("off"),
        fix: "set REBOOT_STRATEGY=off in /etc/flatcar/update.conf",
    },
    Tool {
        name: "rebootmgr",
        evidence: &[Evidence::Enabled("rebootmgr.service"), Evidence::Running("rebootmgrd")],
        settings: &[
            SettingsSource::File("/etc/rebootmgr.conf"),
            SettingsSource::File("/etc/rebootmgr/rebootmgr.conf"),
            SettingsSource::DropIns {
                folders: &["/etc/rebootmgr/rebootmgr.conf.d"],
                extensions: &["conf"],
            },
        ],
        reboots: |found| found.value("rebootmgr.strategy") != Some("off"),
        fix: "run `rebootmgrctl set-strategy off`",
    },
    Tool {
        name: "kured",
        evidence: &[Evidence::Running("kured")],
        settings: &[],
        reboots: |_| true,
        fix: "remove kured, or keep its DaemonSet off this node",
    },
];

fn is_yes(value: &str) -> bool {
    ["1", "yes", "true", "on", "with", "enable"].iter().any(|word| word.eq_ignore_ascii_case(value))
}

impl Found {
    /// The last value of `wanted` in INI or TOML settings. Under a `[section]`, a key's full name is
    /// `section.key`.
    fn value(&self, wanted: &str) -> Option<&str> {
        let mut prefix = String::new();
        let mut found = None;
        for line in self.settings.lines().filter_map(|line| Some(line.split('#').next()?.trim())) {
            if let Some(section) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
                prefix = format!("{}.", section.trim());
            } else if let Some((key, value)) = line.split_once('=')
                && [wanted.strip_prefix(&prefix), Some(wanted)].contains(&Some(key.trim()))
            {
                found = Some(value.trim().trim_matches(['"', '\'']));
            }
        }
        found
    }
}

pub fn judge(searches: &[Search]) -> Vec<Row> {
    let mut rows = Vec::new();
    for Search { tool, found } in searches {
        match found {
            Err(cause) => {
                rows.push(Row::unchecked(
                    CHECK,
                    format!("for {}: {cause}", tool.name),
                    RUN_AS_ROOT,
                ));
            }
            Ok(found) if !found.evidence.is_empty() && (tool.reboots)(found) => {
                let seen = format!("{} is switched on, and reboots without a slot", tool.name);
                rows.push(Row::warning(CHECK, seen, tool.fix));
            }
            Ok(_) => {}
        }
    }
    if rows.is_empty() {
        let names = join(searches.iter().map(|search| search.tool.name), ", ");
        rows.push(Row::ok(CHECK, format!("none is set to reboot: {names}")));
    }
    rows
}

#[test]
fn a_tool_that_runs_counts_only_if_its_settings_let_it_reboot() {
    let apt = "Unattended-Upgrade::Automatic-Reboot \"true\";";
    let cases = [
        ("unattended-upgrades", apt, true),
        ("unattended-upgrades", &format!("//{apt}"), false),
        ("unattended-upgrades", &format!("{apt} APT::Periodic::Unattended-Upgrade \"0\";"), false),
        ("dnf-automatic", "[commands]\napply_updates = True\nreboot = when-needed", true),
        ("dnf-automatic", "[commands]\napply_updates = no\nreboot = when-needed", false),
        ("dnf-automatic", "[commands]\napply_updates = yes\nreboot_command = x", false),
        ("zincati", "[updates]\nenabled = true\n[other]\nenabled = false", true),
        ("zincati", "[updates]\nenabled = true\n[updates]\nenabled = false # ours", false),
        ("zincati", "[agent]\nupdates.enabled = false", false),
        ("locksmithd", "#REBOOT_STRATEGY=off", true),
        ("locksmithd", "REBOOT_STRATEGY=\"off\"", false),
        ("rebootmgr", "", true),
        ("rebootmgr", "[rebootmgr]\nstrategy=off", false),
    ];
    for (name, settings, reboots) in cases {
        let tool = TOOLS.iter().find(|tool| tool.name == name).unwrap();
        let found = Ok(Found { evidence: vec![tool.evidence[0]], settings: settings.into() });
        assert_eq!(judge(&[Search { tool, found }])[0].fix.is_some(), reboots, "{settings}");
    }
}
