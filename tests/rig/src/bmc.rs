//! A Redfish BMC of our own, for the failures that an emulator cannot be made to have.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use serde_json::{Value, json};

use super::server::{Server, read_head, read_json, response};
use super::{Machine, wait_until};

const SYSTEM: &str = "/redfish/v1/Systems/1";
/// `ops` and [`Bmc::PASSWORD`].
pub const LOGIN: &str = "b3BzOnMzY3JldCBwdw==";

/// What the BMC does with one kind of request.
#[derive(Clone)]
pub enum Fault {
    /// Gives this status, header line and body, and changes nothing.
    Answers(u16, String, String),
    /// Holds the request until the fault is removed, and then serves it.
    Hangs,
    /// Carries the request out, and disconnects without answering.
    LosesReply,
}

#[derive(Default)]
pub struct State {
    pub is_off: bool,
    /// `GET` or the `ResetType` of each request so far.
    pub requests: Vec<String>,
    /// The kind of request that goes wrong, and how.
    pub fault: Option<(&'static str, Fault)>,
}

pub struct Bmc {
    pub origin: String,
    server: Server<State>,
}

impl Fault {
    pub fn status(status: u16) -> Self {
        // Some BMCs quote the request in an error.
        Self::Answers(status, String::new(), format!("bad login {} {LOGIN}", Bmc::PASSWORD))
    }
}

impl Bmc {
    pub const PASSWORD: &str = "s3cret pw";

    pub fn start() -> Self {
        // A request that hangs must not hold up the next.
        let server = Server::start(State::default(), |stream, state| {
            let state = Arc::downgrade(state);
            std::thread::spawn(move || serve(&stream, &state));
        });
        Self { origin: format!("http://{}", server.address), server }
    }

    pub fn with_fault(kind: &'static str, fault: Fault) -> Self {
        let bmc = Self::start();
        bmc.state().fault = Some((kind, fault));
        bmc
    }

    /// The entry for a power config on `machine`. The password is saved as Notepad would save it.
    pub fn entry(&self, machine: &Machine) -> Value {
        machine.write("password", format!("\u{feff}{}\r\n", Self::PASSWORD));
        let url = format!("{}{SYSTEM}", self.origin);
        json!({"redfish": {"url": url, "username": "ops", "passwordFile": "password"}})
    }

    pub fn system(power: &str, target: &str) -> String {
        json!({"PowerState": power, "Actions": {"#ComputerSystem.Reset": {"target": target}}})
            .to_string()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.server.state()
    }

    /// The `ResetType` of each request so far.
    pub fn resets(&self) -> Vec<String> {
        self.state().requests.iter().filter(|kind| *kind != "GET").cloned().collect()
    }

    #[track_caller]
    pub fn await_request(&self, kind: &str) {
        wait_until(kind, || self.state().requests.iter().any(|request| request == kind));
    }
}

fn serve(mut stream: &TcpStream, shared: &Weak<Mutex<State>>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader);
    let kind = if head.first()?.starts_with("GET ") {
        "GET".to_owned()
    } else {
        read_json(reader, &head)?["ResetType"].as_str()?.to_owned()
    };
    shared.upgrade()?.lock().unwrap().requests.push(kind.clone());
    let fault = loop {
        let fault = shared.upgrade()?.lock().unwrap().fault.clone();
        match fault.filter(|(faulty, _)| *faulty == kind) {
            Some((_, Fault::Hangs)) => std::thread::sleep(Duration::from_millis(20)),
            other => break other.map(|(_, fault)| fault),
        }
    };
    let shared = shared.upgrade()?;
    let mut state = shared.lock().unwrap();
    let (status, header, body) = match &fault {
        Some(Fault::Answers(status, header, body)) => (*status, header.clone(), body.clone()),
        _ if !head.contains(&format!("authorization: Basic {LOGIN}")) => {
            (401, String::new(), String::new())
        }
        _ if kind == "GET" => {
            let power = if state.is_off { "Off" } else { "On" };
            (200, String::new(), Bmc::system(power, &format!("{SYSTEM}/Actions/Reset")))
        }
        _ => {
            state.is_off = kind == "ForceOff";
            (204, String::new(), String::new())
        }
    };
    drop(state);
    if matches!(fault, Some(Fault::LosesReply)) {
        return None;
    }
    stream.write_all(response(status, &header, &body).as_bytes()).ok()
}
