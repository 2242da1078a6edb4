//! A proxy in front of a real registry, which gives the answers that only a hosted registry would.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::time::Instant;

use serde_json::{Value, json};

use super::server::{Server, read_head, response};
use super::{Machine, Registry};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub at: Instant,
    headers: Vec<String>,
}

pub enum Reply {
    /// The registry's own answer.
    Forward,
    /// The registry's own answer, without this many of its last bytes.
    CutShort(usize),
    /// A status, a header line that may be empty, and a body.
    Own(u16, String, String),
    HangUp,
}

type Rule = Box<dyn FnMut(&Request) -> Reply + Send>;

struct State {
    rule: Rule,
    requests: Vec<Request>,
}

pub struct Gateway {
    pub address: String,
    server: Server<State>,
}

impl Request {
    /// The value of a header, or an empty string. `name` is in lower case.
    pub fn header(&self, name: &str) -> &str {
        let mut values = self.headers.iter().filter_map(|line| line.strip_prefix(name));
        values.find_map(|rest| rest.strip_prefix(": ")).unwrap_or_default()
    }
}

impl Reply {
    pub fn status(status: u16, header: &str) -> Self {
        Self::Own(status, header.to_owned(), String::new())
    }
}

impl Gateway {
    /// It forwards every request until it is given a rule.
    pub fn before(registry: &Registry) -> Self {
        let upstream = registry.address.clone();
        let state = State { rule: Box::new(|_| Reply::Forward), requests: Vec::new() };
        let server = Server::start(state, move |stream, state| {
            serve(&stream, &upstream, state);
        });
        Self { address: server.address.clone(), server }
    }

    /// Replaces the rule, and forgets the requests so far.
    pub fn answer(&self, rule: impl FnMut(&Request) -> Reply + Send + 'static) {
        *self.server.state() = State { rule: Box::new(rule), requests: Vec::new() };
    }

    /// The requests so far whose path has `part`.
    pub fn requests(&self, part: &str) -> Vec<Request> {
        let state = self.server.state();
        state.requests.iter().filter(|request| request.path.contains(part)).cloned().collect()
    }

    pub fn source(&self) -> Value {
        json!({"image": format!("{}/p:1", self.address)})
    }

    /// Lets `machine` pull through this gateway over plain HTTP.
    pub fn attach(&self, machine: &Machine) {
        machine.configure(json!({"maintenance": {"sources": {"plainHttp": [self.address]}}}));
    }
}

fn serve(mut stream: &TcpStream, upstream: &str, state: &Mutex<State>) -> Option<()> {
    let mut lines = read_head(&mut BufReader::new(stream)).into_iter();
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let request = Request { path, at: Instant::now(), headers: lines.collect() };
    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let answer = match (state.rule)(&request) {
        Reply::Forward => forward(&request, upstream)?,
        Reply::CutShort(missing) => {
            let whole = forward(&request, upstream)?;
            whole[..whole.len() - missing].to_vec()
        }
        Reply::Own(status, header, body) => response(status, &header, &body).into_bytes(),
        Reply::HangUp => return None,
    };
    stream.write_all(&answer).ok()
}

fn forward(request: &Request, upstream: &str) -> Option<Vec<u8>> {
    let mut stream = TcpStream::connect(upstream).ok()?;
    let head = format!("GET {} HTTP/1.0\r\n{}\r\n\r\n", request.path, request.headers.join("\r\n"));
    stream.write_all(head.as_bytes()).ok()?;
    let mut answer = Vec::new();
    stream.read_to_end(&mut answer).ok()?;
    Some(answer)
}
