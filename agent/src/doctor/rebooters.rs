//! Other programs that reboot a node, and whether each is switched on. Pure.

use nodekeeper_core::text::join;

use super::{AS_ROOT, Row, apt};

const CHECK: &str = "rebooters";
/// Installs updates whatever `apply_updates` says.
const DNF_INSTALL_TIMER: &str = "dnf-automatic-install.timer";

/// Something on the host that shows that a tool gets to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    Installed(&'static str),
    Enabled(&'static str),
    Running(&'static str),
}

pub enum Place {
    File(&'static str),
    /// Read in the order of their names. A file hides one of the same name in an earlier folder.
    DropIns {
        folders: &'static [&'static str],
        extensions: &'static [&'static str],
    },
}

pub struct Tool {
    name: &'static str,
    pub signs: &'static [Sign],
    /// A later one overrides an earlier one.
    pub settings: &'static [Place],
    reboots: fn(&Found) -> bool,
    mend: &'static str,
}

pub struct Found {
    pub signs: Vec<Sign>,
    /// The text of all its settings, in order.
    pub settings: String,
}

pub struct Traces {
    pub tool: &'static Tool,
    pub found: Result<Found, String>,
}

pub static TOOLS: [Tool; 6] = [
    Tool {
        name: "unattended-upgrades",
        signs: &[Sign::Installed("/usr/bin/unattended-upgrade")],
        settings: &[
            Place::DropIns { folders: &["/etc/apt/apt.conf.d"], extensions: &["", "conf"] },
            Place::File("/etc/apt/apt.conf"),
        ],
        reboots: |it| {
            let value = |key| apt::value(&it.settings, key);
            value("Unattended-Upgrade::Automatic-Reboot").is_some_and(is_yes)
                && value("APT::Periodic::Enable") != Some("0")
                && value("APT::Periodic::Unattended-Upgrade") != Some("0")
        },
        mend: "set Unattended-Upgrade::Automatic-Reboot to \"false\" in /etc/apt/apt.conf.d",
    },
    Tool {
        name: "dnf-automatic",
        signs: &[
            Sign::Enabled("dnf-automatic.timer"),
            Sign::Enabled("dnf5-automatic.timer"),
            Sign::Enabled(DNF_INSTALL_TIMER),
        ],
        settings: &[
            Place::File("/usr/share/dnf5/dnf5-plugins/automatic.conf"),
            Place::File("/etc/dnf/automatic.conf"),
        ],
        reboots: |it| {
            it.value("commands.reboot").is_some_and(|when| when != "never")
                && (it.value("commands.apply_updates").is_some_and(is_yes)
                    || it.signs.contains(&Sign::Enabled(DNF_INSTALL_TIMER)))
        },
        mend: "set `reboot = never` in /etc/dnf/automatic.conf",
    },
    Tool {
        name: "zincati",
        signs: &[Sign::Enabled("zincati.service"), Sign::Running("zincati")],
        settings: &[Place::DropIns {
            folders: &[
                "/usr/lib/zincati/config.d",
                "/etc/zincati/config.d",
                "/run/zincati/config.d",
            ],
            extensions: &["toml"],
        }],
        reboots: |it| it.value("updates.enabled") != Some("false"),
        mend: "set `enabled = false` under [updates] in /etc/zincati/config.d/90-off.toml",
    },
    Tool {
        name: "locksmithd",
        signs: &[Sign::Enabled("locksmithd.service"), Sign::Running("locksmithd")],
        settings: &[
            Place::File("/usr/share/flatcar/update.conf"),
            Place::File("/etc/coreos/update.conf"),
            Place::File("/etc/flatcar/update.conf"),
        ],
        reboots: |it| it.value("REBOOT_STRATEGY") != Some("off"),
        mend: "set REBOOT_STRATEGY=off in /etc/flatcar/update.conf",
    },
    Tool {
        name: "rebootmgr",
        signs: &[Sign::Enabled("rebootmgr.service"), Sign::Running("rebootmgrd")],
        settings: &[
            Place::File("/etc/rebootmgr.conf"),
            Place::File("/etc/rebootmgr/rebootmgr.conf"),
            Place::DropIns { folders: &["/etc/rebootmgr/rebootmgr.conf.d"], extensions: &["conf"] },
        ],
        reboots: |it| it.value("rebootmgr.strategy") != Some("off"),
        mend: "run `rebootmgrctl set-strategy off`",
    },
    Tool {
        name: "kured",
        signs: &[Sign::Running("kured")],
        settings: &[],
        reboots: |_| true,
        mend: "remove kured, or keep its DaemonSet off this node",
    },
];

fn is_yes(value: &str) -> bool {
    ["1", "yes", "true", "on", "with", "enable"].iter().any(|it| it.eq_ignore_ascii_case(value))
}

impl Found {
    /// The last `key = value`, where the key is `section.key` under a `[section]`.
    fn value(&self, wanted: &str) -> Option<&str> {
        let (mut prefix, mut found) = (String::new(), None);
        for line in self.settings.lines().filter_map(|it| Some(it.split('#').next()?.trim())) {
            if let Some(section) = line.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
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

pub fn judge(all: &[Traces]) -> Vec<Row> {
    let row = |Traces { tool, found }: &Traces| match found {
        Err(cause) => Some(Row::unseen(CHECK, format!("for {}: {cause}", tool.name), AS_ROOT)),
        Ok(found) => (!found.signs.is_empty() && (tool.reboots)(found)).then(|| {
            let seen = format!("{} is switched on, and reboots without a slot", tool.name);
            Row::warning(CHECK, seen, tool.mend)
        }),
    };
    let mut rows: Vec<_> = all.iter().filter_map(row).collect();
    if rows.is_empty() {
        let names = join(all.iter().map(|it| it.tool.name), ", ");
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
        let tool = TOOLS.iter().find(|it| it.name == name).unwrap();
        let found = Ok(Found { signs: vec![tool.signs[0]], settings: settings.into() });
        assert_eq!(judge(&[Traces { tool, found }])[0].mend.is_some(), reboots, "{settings}");
    }
}
