//! A FleetLock server with one slot. It answers as either of the two public servers does.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::sync::{Mutex, MutexGuard};

use serde_json::json;

use super::server::{Server, read_head, read_json, response};
use super::{Machine, wait_until};

#[derive(Clone, Copy)]
pub enum Dialect {
    Airlock,
    Poseidon,
}

#[derive(Default)]
pub struct State {
    pub holder: Option<String>,
    /// If set, the server answers with this status and changes nothing.
    pub fails_with: Option<u16>,
    /// If set, the server carries out each request, and disconnects without answering.
    pub loses_answers: bool,
    /// The last path segment of each request so far.
    pub requests: Vec<String>,
    /// While set, the server holds back the answer to the request with this index.
    pub stalls_at: Option<usize>,
}

pub struct LockServer(Server<State>);

impl LockServer {
    pub fn start(dialect: Dialect) -> Self {
        Self(Server::start(State::default(), move |stream, state| {
            serve(&stream, dialect, state);
        }))
    }

    /// Points the machine at this server, by a URL that has a path and no trailing slash.
    pub fn attach(&self, machine: &Machine) {
        let url = format!("http://{}/locks", self.0.address);
        machine.configure(json!({"fleetLock": {"url": url, "group": "gpu"}}));
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.state()
    }
}

fn serve(mut stream: &TcpStream, dialect: Dialect, shared: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader);
    let body = read_json(reader, &head)?;
    let verb = head[0].strip_prefix("POST /locks/v1/")?.split(' ').next()?;
    let (id, mut state) = (body["client_params"]["id"].as_str()?, shared.lock().unwrap());
    let index = state.requests.len();
    state.requests.push(verb.to_owned());
    let is_well_formed = head.iter().any(|line| line == "fleet-lock-protocol: true")
        && body["client_params"]["group"] == "gpu";
    let is_free = state.holder.as_deref().is_none_or(|holder| holder == id);
    let (status, kind) = match (verb, dialect) {
        _ if !is_well_formed => (400, "invalid_client_identity"),
        _ if let Some(status) = state.fails_with => (status, "internal_error"),
        _ if is_free => {
            state.holder = (verb == "pre-reboot").then(|| id.to_owned());
            (200, "")
        }
        ("pre-reboot", Dialect::Airlock) => (500, "failed_lock"),
        (_, Dialect::Airlock) => (200, ""),
        (_, Dialect::Poseidon) => (423, "lock_held"),
    };
    let body = match (status, dialect) {
        (200, Dialect::Airlock) => String::new(),
        (200, Dialect::Poseidon) => "done".into(),
        _ => json!({"kind": kind, "value": "not \u{1b}[2J now"}).to_string(),
    };
    if state.loses_answers {
        return None;
    }
    drop(state);
    wait_until("the test to release an answer", || shared.lock().unwrap().stalls_at != Some(index));
    stream.write_all(response(status, "", &body).as_bytes()).ok()
}
