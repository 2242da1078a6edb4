//! Debian's `ipmi_sim` on loopback, and its `fence_ipmilan` as a power command. The test is the chassis:
//! it sees what the BMC asks for, and says when that has happened.

use serde_json::{Value, json};

use super::{Machine, Process, free_port, repository, wait_until};

const CHASSIS: &str = r#"#!/bin/sh
case "$*" in
  *"get power") echo "power:$(cat "$MACHINE/power")" ;;
  *"set power "*) echo "$*" | sed 's/.* //' >> "$MACHINE/trace" ;;
esac
"#;
const CONTROLLER: &str = "mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02 persist_sdr
mc_enable 0x20
";

pub struct Ipmi {
    _server: Process,
    files: Machine,
}

impl Ipmi {
    pub const PASSWORD: &str = "ipmi-s3cret";

    pub fn start() -> Self {
        let root = repository().join("target/ipmi");
        assert!(root.join("unpacked").exists(), "ipmi_sim is missing; use tests/run --all");
        let (root, files, port) = (root.display(), Machine::new(), free_port());
        let folder = files.path("").display().to_string();
        let lan = format!(
            r#"name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 {port}
  priv_limit admin
  allowed_auths_admin md5
  guid 0123456789abcdef0123456789abcdef
endlan
chassis_control "sh {folder}chassis"
user 2 true "ops" "{}" admin 10 md5
"#,
            Self::PASSWORD
        );
        let options = format!(
            "action=reboot\nip=127.0.0.1\nipport={port}\nlanplus=1\ncipher=3\nusername=ops\npassword={}\n\
             power_timeout=120\nipmitool_path={root}/usr/bin/ipmitool\n",
            Self::PASSWORD
        );
        let libraries = format!("{root}/usr/lib/x86_64-linux-gnu");
        let fence = format!(
            "export LD_LIBRARY_PATH={libraries} PYTHONPATH={root}/usr/share/fence:{root}/usr/lib/python3/dist-packages
             {root}/usr/sbin/fence_ipmilan < {folder}$NODEKEEPER_NODE.options
             echo $? > {folder}exit; exit $(cat {folder}exit)"
        );
        files.write("lan.conf", lan);
        files.write("bmc.emu", CONTROLLER);
        files.write("chassis", CHASSIS);
        files.write("power", "1");
        files.write("guest.options", options);
        files.write("fence", fence);
        let mut command = files.program(format!("{root}/usr/bin/ipmi_sim"));
        command.args("-c lan.conf -f bmc.emu -s . -n".split(' ')).env("LD_LIBRARY_PATH", libraries);
        Self { _server: Process::start(&mut command), files }
    }

    /// The entry of the node `guest` in a power config.
    pub fn entry(&self) -> Value {
        json!({"command": ["sh", self.files.path("fence")]})
    }

    /// Each power state that the BMC has asked for: `0` is off, and `1` is on.
    pub fn requests(&self) -> Vec<String> {
        self.files.trace()
    }

    #[track_caller]
    pub fn await_requests(&self, count: usize) {
        self.files.await_trace(count);
    }

    pub fn report_power(&self, is_on: bool) {
        self.files.write("power", u8::from(is_on).to_string());
    }

    #[track_caller]
    pub fn await_fence_agents_success(&self) {
        wait_until("fence_ipmilan to exit with 0", || self.files.read("exit") == "0\n");
    }
}
