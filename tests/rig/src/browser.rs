//! A headless Chromium, driven over `WebDriver`.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::server::{read_head, read_json};
use super::{Process, free_port, needs_programs, wait_for, wait_until};

/// The browser talks only to the test's own server.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage \
    --no-proxy-server --window-size=1500,1000";
const NO_LOOKUPS: &str = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

pub struct Browser {
    port: u16,
    session: String,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    /// `None` if it is not installed.
    pub fn start() -> Option<Self> {
        if !needs_programs(&["chromium", "chromedriver"]) {
            return None;
        }
        let (port, home) = (free_port(), TempDir::new().unwrap());
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={port}")).env_clear().env("HOME", home.path());
        driver.env("PATH", std::env::var_os("PATH").unwrap()).env("TMPDIR", home.path());
        let driver = Process::start(&mut driver);
        wait_until("chromedriver", || request(port, "GET", "/status", &json!({})).is_ok());

        let mut flags: Vec<_> = FLAGS.split(' ').chain([NO_LOOKUPS]).collect();
        if nix::unistd::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let options =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL"}});
        let wanted = json!({"capabilities": {"alwaysMatch": options}});
        let answer = request(port, "POST", "/session", &wanted).unwrap();
        let session = answer["sessionId"].as_str().unwrap_or_else(|| panic!("{answer}"));
        Some(Self { port, session: format!("/session/{session}"), _driver: driver, _home: home })
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let answer = request(self.port, "POST", &format!("{}/{path}", self.session), body).unwrap();
        assert!(answer.get("error").is_none(), "{path} {body}: {answer}");
        answer
    }

    pub fn open(&self, url: &str) {
        self.post("url", &json!({"url": url}));
    }

    /// The value of a JavaScript expression, or of the promise that it gives.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// A property of each element that the CSS selector matches.
    pub fn all(&self, selector: &str, property: &str) -> Vec<String> {
        let elements = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.eval(&format!("{elements}.map(each => each.{property})")))
            .unwrap()
    }

    /// Waits until what the matching elements show has all of `parts`.
    #[track_caller]
    pub fn await_text(&self, selector: &str, parts: &[&str]) {
        wait_for(&format!("{parts:?} in {selector}"), || {
            let text = self.all(selector, "innerText").join("\n");
            if parts.iter().all(|part| text.contains(part)) { Ok(()) } else { Err(text) }
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        let found = self.post("element", &json!({"using": "css selector", "value": selector}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{id}/click"), &json!({}));
    }

    /// Presses each key in turn. `WebDriver` has characters of its own for keys such as Enter.
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}))
        });
        let keyboard = json!({"type": "key", "id": "keys", "actions": strokes.collect::<Value>()});
        self.post("actions", &json!({"actions": [keyboard]}));
    }

    /// Sends a command of the `DevTools` protocol.
    pub fn devtools(&self, command: &str, parameters: &Value) {
        self.post("goog/cdp/execute", &json!({"cmd": command, "params": parameters}));
    }

    /// What the console has shown since the last call: script errors, and all that was refused or failed to load.
    pub fn console(&self) -> Value {
        self.post("se/log", &json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    /// Killing the driver alone would leave the browser running.
    fn drop(&mut self) {
        drop(request(self.port, "DELETE", &self.session, &json!({})));
    }
}

/// The driver keeps each connection open, so its answer is read by its length.
fn request(port: u16, method: &str, path: &str, body: &Value) -> io::Result<Value> {
    let (mut stream, body) = (TcpStream::connect(("127.0.0.1", port))?, body.to_string());
    let head = format!("{method} {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}");
    stream
        .write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
    let mut reader = BufReader::new(stream);
    let head = read_head(&mut reader);
    let mut answer = read_json(reader, &head).ok_or(io::ErrorKind::InvalidData)?;
    Ok(answer["value"].take())
}
