//! A real kernel and systemd under qemu. It is the only machine that a test ever reboots.
//!
//! The guest can reach one port of this machine, the test's own API server, and nothing else.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    Finished, Process, allow_slow_waits, free_port, has, packaged, repository, rollout, wait_for,
    wait_until,
};

/// Polling is slow, since each poll costs the emulated core an SSH login.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Guest {
    qemu: Option<Process>,
    ssh_port: u16,
    api_port: Option<u16>,
    /// More arguments for qemu.
    devices: &'static str,
    // This field is dropped last, so that the folder outlives qemu.
    dir: TempDir,
}

fn prepared(name: &str) -> PathBuf {
    let path = repository().join("target/guest").join(name);
    assert!(path.exists(), "{} is missing; use tests/run --all", path.display());
    path
}

impl Guest {
    /// Where the guest finds the API server.
    pub const API_HOST: &str = "10.0.2.100";

    pub fn start(api_port: Option<u16>) -> Self {
        Self::with_devices(api_port, "")
    }

    pub fn with_devices(api_port: Option<u16>, devices: &'static str) -> Self {
        allow_slow_waits();
        let dir = TempDir::new().unwrap();
        let mut guest = Self { qemu: None, ssh_port: free_port(), api_port, devices, dir };
        let mut copy = guest.command("cp --sparse=always");
        Process::start(copy.arg(prepared("disk")).arg(prepared("key")).arg(".")).finish().exited(0);
        guest.power_on();
        guest
    }

    /// A guest with the .deb installed and synced to disk.
    pub fn with_deb() -> Self {
        let guest = Self::start(None);
        guest.install(&packaged(".deb"));
        guest
    }

    pub fn install(&self, deb: &Path) {
        self.feed(deb, "cat > agent.deb; dpkg --install agent.deb; sync");
    }

    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.dir.path());
        command
    }

    pub fn power_on(&mut self) {
        let forward = self.api_port.map(|port| {
            format!(",guestfwd=tcp:{}:{port}-cmd:socat - TCP:127.0.0.1:{port}", Self::API_HOST)
        });
        let network = format!(
            "user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{}-10.0.2.15:22{}",
            self.ssh_port,
            forward.unwrap_or_default()
        );
        let mut qemu = Command::new(prepared("run-qemu"));
        // Always emulated: /dev/kvm opens on some nested hosts where no guest will boot.
        let machine = "-accel tcg -cpu qemu64 -m 1536 -nodefaults -display none -device virtio-rng-pci \
            -drive file=disk,format=raw,if=virtio,cache=unsafe -device virtio-net-pci,netdev=net,romfile= \
            -chardev file,id=console,path=console,append=on -serial chardev:console";
        qemu.args(machine.split_whitespace())
            .args(self.devices.split_whitespace())
            .args(["-netdev", &network])
            .current_dir(self.dir.path());
        qemu.arg("-kernel").arg(prepared("kernel")).arg("-initrd").arg(prepared("initrd"));
        qemu.args([
            "-append",
            "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off quiet",
        ]);
        self.qemu = Some(Process::start(&mut qemu));
        self.await_output("echo up", |output| output == "up\n");
    }

    /// Kills qemu, which loses whatever the guest's kernel has not written to disk.
    pub fn cut_power(&mut self) {
        self.qemu = None;
    }

    fn console(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("console")).unwrap()).into_owned()
    }

    /// Waits for `text` on the serial console. Unlike a login, that writes nothing to the guest's
    /// disk.
    #[track_caller]
    pub fn await_console(&self, text: &str) {
        wait_until(text, || self.console().contains(text));
    }

    /// How often the kernel has restarted the machine.
    pub fn reboots(&self) -> usize {
        self.console().matches("reboot: Restarting system").count()
    }

    #[track_caller]
    pub fn await_reboots(&self, count: usize) {
        wait_until("a reboot", || self.reboots() >= count);
    }

    fn ssh(&self, script: &str) -> Command {
        let mut ssh = self.command(
            "ssh -F none -i key -o IdentitiesOnly=yes -o IdentityAgent=none -o BatchMode=yes -o LogLevel=ERROR \
             -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o KexAlgorithms=curve25519-sha256 \
             -o ConnectTimeout=20 -o ServerAliveInterval=15 root@127.0.0.1 -p",
        );
        ssh.arg(self.ssh_port.to_string()).arg(format!("set -e; {script}"));
        ssh
    }

    pub fn try_run(&self, script: &str) -> Finished {
        Process::start(&mut self.ssh(script)).quiet().finish()
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).exited(0).stdout
    }

    /// Runs `script` with one of our files as its input.
    #[track_caller]
    pub fn feed(&self, file: &Path, script: &str) {
        Process::start_reading(&mut self.ssh(script), File::open(file).unwrap()).finish().exited(0);
    }

    #[track_caller]
    pub fn feed_text(&self, text: &str, script: &str) {
        let file = self.dir.path().join("input");
        fs::write(&file, text).unwrap();
        self.feed(&file, script);
    }

    /// Repeats `script`, across any reboot, until `is_good` accepts its output.
    #[track_caller]
    pub fn await_output(&self, script: &str, is_good: impl Fn(&str) -> bool) -> String {
        let (mut next_poll, mut last) = (Instant::now(), String::new());
        wait_for(script, || {
            if next_poll <= Instant::now() {
                let Finished { stdout, stderr, .. } = self.try_run(script);
                if is_good(&stdout) {
                    return Ok(stdout);
                }
                (next_poll, last) = (Instant::now() + POLL_INTERVAL, stdout + &stderr);
            }
            Err(last.clone())
        })
    }

    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn await_status(&self, pattern: Value) {
        self.await_output("agent status -o json", |output| {
            serde_json::from_str(output).is_ok_and(|status| has(&status, &pattern))
        });
    }

    #[track_caller]
    pub fn await_done(&self) {
        let done = json!({"stage": "verify", "state": "complete", "reason": null, "failed": false});
        let maintenance =
            json!({"holdsSlot": false, "job": null, "queued": [], "packages": [done]});
        self.await_status(json!({"daemon": "running", "maintenance": maintenance}));
    }

    #[track_caller]
    pub fn configure(&self, config: &Value) {
        let script = "cat > /etc/nodekeeper/config.yaml; systemctl restart nodekeeper; sync";
        self.feed_text(&config.to_string(), script);
    }

    /// Hands the package to the daemon, which may take the guest down before the command is over.
    pub fn submit(&self, package: Value) {
        self.feed_text(&rollout("r", &[package]).to_string(), "cat > r.yaml; sync r.yaml");
        let applied = self.try_run("agent apply -f r.yaml --allow-interrupt --no-wait");
        assert!(matches!(applied.code, Some(0 | 255)), "{applied:?}");
    }

    pub fn history(&self) -> Value {
        self.try_run("agent history -o json").exited(0).json()["events"].take()
    }

    pub fn trace(&self) -> Vec<String> {
        self.run("cat trace").lines().map(String::from).collect()
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Finished { stdout, .. } =
                self.try_run("journalctl --lines=80 --output=short-monotonic");
            eprintln!("--- console:\n{}--- journal:\n{stdout}", self.console());
        }
    }
}
