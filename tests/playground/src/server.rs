//! Starts everything, says how to use it, and then keeps it going.

use std::os::unix::net::UnixListener;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use rig::{Machine, Process, wait_until};

use crate::cluster;
use crate::fleet::Fleet;
use crate::folder::Folder;
use crate::node::{FIRST_NODES, RACKS};
use crate::request::Request;

const STEP: Duration = Duration::from_millis(500);
/// Well within the 25 s after which the control plane takes a node for unreachable.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// Returns only with an error. The supervisor ends it otherwise.
pub fn run(folder: &Folder) -> Result<()> {
    println!("Starting Kubernetes on loopback, and installing the chart...");
    let plane = cluster::start()?;
    let workstation = Machine::new();
    folder.furnish(&plane.kubeconfig("admin"), &workstation)?;

    println!("Starting the controller and the agents...");
    let mut fleet = Fleet::start(&plane, &workstation)?;
    let fleet_command = |arguments: &str| {
        let mut command = workstation.agent(&format!("fleet {arguments}"));
        Process::start(command.env("KUBECONFIG", folder.kubeconfig()))
    };
    let page = fleet_command("ui --listen=127.0.0.1:0");
    wait_until("the fleet to be ready", || {
        fleet.send_heartbeats();
        let status = fleet_command("status -o json").finish().exited(0).json();
        let all_ready = serde_json::json!({"cause": "ready", "nodes": status["totals"]["nodes"]});
        rig::has(&status, &serde_json::json!({"causes": [all_ready], "attention": []}))
    });

    let listener = UnixListener::bind(folder.socket())?;
    let (sender, clients) = mpsc::channel();
    thread::spawn(move || listener.incoming().flatten().try_for_each(|client| sender.send(client)));
    println!("{}", welcome(folder, &rig::address(&page))?);

    let mut last_heartbeat = Instant::now();
    loop {
        if let Ok(client) = clients.recv_timeout(STEP) {
            // A client that has hung up needs no answer.
            drop(Request::serve(&client, |request| fleet.handle(request)));
        }
        fleet.follow_release();
        fleet.step();
        if last_heartbeat.elapsed() >= HEARTBEAT {
            fleet.send_heartbeats();
            last_heartbeat = Instant::now();
        }
    }
}

fn welcome(folder: &Folder, page: &str) -> Result<String> {
    Ok(format!(
        "
The playground is up: {FIRST_NODES} made-up GPU nodes in {RACKS} racks.

  Fleet page  http://{page}
  Kubeconfig  {kubeconfig}

In another terminal:

  {shell_line}
  kubectl apply -f driver.yaml    # upgrade the driver, two canaries first
  agent fleet status

Mishaps: `playground xid NODE`, `playground dead-port NODE`, `playground no-return NODE`.
`playground help` lists the rest, and docs/start/playground.md leads to the guides.

Nothing here can harm this machine. Reboots are simulated, and the API server admits only steps
that pretend. Ctrl-C stops everything, and removes the folder.",
        kubeconfig = folder.kubeconfig().display(),
        shell_line = folder.shell_line()?,
    ))
}
