//! The Redfish emulator of sushy-tools on loopback, with TLS and a password. It takes up to 11 s to change the
//! power of its one system.

use std::net::TcpStream;

use serde_json::{Value, json};

use super::{Bmc, Machine, Process, free_port, needs, repository, wait_until};

const SYSTEM: &str = "27946b59-9e44-4fa7-8e91-f3527a1ef094";

pub struct Sushy {
    server: Process,
    port: u16,
    pub files: Machine,
}

impl Sushy {
    /// With a certificate from the CA in `ca.crt`.
    pub fn signed() -> Option<Self> {
        Self::start("api")
    }

    /// With `ca.crt` itself, which names no address and claims to be a CA, as a BMC's often does.
    pub fn self_signed() -> Option<Self> {
        Self::start("ca")
    }

    fn start(certificate: &str) -> Option<Self> {
        let programs = repository().join("target/sushy-tools/bin");
        if !needs("sushy-tools", programs.join("sushy-emulator").exists()) {
            return None;
        }
        let (files, port) = (Machine::new(), free_port());
        Process::start(files.program("sh").args(["-ec", super::control_plane::CERTIFICATES]))
            .finish()
            .exited(0);
        let config = format!(
            "import bcrypt, logging, os
logging.basicConfig(level=logging.INFO)
with open('passwords', 'wb') as file:
    file.write(b'ops:' + bcrypt.hashpw(b'{}', bcrypt.gensalt(4)))
SUSHY_EMULATOR_AUTH_FILE = os.path.abspath('passwords')
SUSHY_EMULATOR_STATE_DIR = os.path.abspath('systems')
SUSHY_EMULATOR_FAKE_SYSTEMS = [dict(uuid='{SYSTEM}', name='a', power_state='On', nics=[])]",
            Bmc::PASSWORD
        );
        files.write("sushy.conf", config);
        let flags = format!(
            "--fake -i 127.0.0.1 -p {port} --ssl-certificate {certificate}.crt --ssl-key {certificate}.key"
        );
        let mut command = files.program(programs.join("sushy-emulator"));
        command.args(flags.split(' ')).arg("--config").arg(files.path("sushy.conf"));
        let server = Process::start(&mut command);
        wait_until("sushy-emulator", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Some(Self { server, port, files })
    }

    /// The entry for a power config.
    pub fn entry(&self) -> Value {
        self.files.write("password", format!("{}\n", Bmc::PASSWORD));
        json!({"redfish": {
            "url": format!("https://127.0.0.1:{}/redfish/v1/Systems/{SYSTEM}", self.port),
            "username": "ops",
            "passwordFile": self.files.path("password"),
            "caFile": self.files.path("ca.crt"),
        }})
    }

    /// The `ResetType` of each request that it has accepted, from its log.
    pub fn resets(&self) -> Vec<String> {
        let log = self.server.stderr();
        let after = log.split("power state set to \"").skip(1);
        after.filter_map(|rest| Some(rest.split_once('"')?.0.to_owned())).collect()
    }
}
