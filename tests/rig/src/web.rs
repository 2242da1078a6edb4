//! Talks to the read-only port of a process that a test started.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use super::{Process, needs, wait_for};

/// The address that the server listens on, read from its log.
pub fn address(server: &Process) -> String {
    wait_for("the address", || {
        let log = server.stderr();
        log.split_once("http://")
            .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()))
            .ok_or(log)
    })
}

/// The whole response, headers and all.
pub fn http(server: &Process, method_and_path: &str) -> String {
    http_at(&address(server), method_and_path)
}

pub fn http_at(address: &str, method_and_path: &str) -> String {
    http_with_host(address, method_and_path, "localhost")
}

/// Like [`http_at`], with this `Host` header.
pub fn http_with_host(address: &str, method_and_path: &str, host: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let request =
        format!("{method_and_path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// promtool reads only the format before OpenMetrics, whose comments name a counter with its `_total`.
fn as_older_format(metrics: &str) -> String {
    let types = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    let counters = types.filter_map(|line| line.strip_suffix(" counter"));
    counters.fold(metrics.to_owned(), |text, name| {
        text.replace(&format!(" {name} "), &format!(" {name}_total "))
    })
}

#[track_caller]
pub fn assert_valid_metrics(response: &str) {
    if needs("promtool", Command::new("promtool").arg("--version").output().is_ok()) {
        let body = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&body, as_older_format(response.split_once("\r\n\r\n").unwrap().1)).unwrap();
        let mut check = Command::new("sh");
        Process::start(check.args(["-c", "promtool check metrics < \"$0\""]).arg(body.path()))
            .finish()
            .exited(0);
    }
}
