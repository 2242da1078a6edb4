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

/// The value of a series, given with its labels and without `nodekeeper_`. A search of the page's
/// text would also match the comments, as in `# HELP nodekeeper_slot_held 1 while ...`.
pub fn metric(server: &Process, series: &str) -> Result<f64, String> {
    let (page, start) = (http(server, "GET /metrics"), format!("nodekeeper_{series} "));
    page.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).ok_or(page)
}

#[track_caller]
pub fn assert_metric(server: &Process, series: &str, value: u32) {
    assert_eq!(metric(server, series), Ok(value.into()), "{series}");
}

#[track_caller]
pub fn await_metric(server: &Process, series: &str, value: u32) {
    await_metric_where(server, series, |seen| seen.total_cmp(&value.into()).is_eq());
}

/// Waits until the series has a value that `is_wanted`, and returns it.
#[track_caller]
pub fn await_metric_where(server: &Process, series: &str, is_wanted: impl Fn(f64) -> bool) -> f64 {
    wait_for(series, || {
        let value = metric(server, series)?;
        if is_wanted(value) { Ok(value) } else { Err(value.to_string()) }
    })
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
