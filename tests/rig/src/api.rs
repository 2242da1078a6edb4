//! A client of the test's own API server.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::server::read_head;
use super::wait_for;

/// The API as the admin, through `kubectl proxy` on a private socket.
#[derive(Clone)]
pub struct Api {
    pub(super) socket: PathBuf,
}

impl Api {
    fn open(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> io::Result<(u16, impl BufRead + use<>)> {
        let body = body.map(Value::to_string).unwrap_or_default();
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
        // Only a strategic merge patch merges a status's conditions by type.
        let kind = if method == "PATCH" && Path::new(path).ends_with("status") {
            "strategic-merge-patch+json"
        } else {
            kind
        };
        let mut stream = UnixStream::connect(&self.socket)?;
        let head = format!(
            "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Type: application/{kind}"
        );
        stream.write_all(
            format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        let mut reader = BufReader::new(stream);
        let head = read_head(&mut reader);
        let code = head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
        Ok((code.ok_or(io::ErrorKind::InvalidData)?, reader))
    }

    pub fn request(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> io::Result<(u16, Value)> {
        let (code, reader) = self.open(method, path, body)?;
        Ok((code, serde_json::from_reader(reader).unwrap_or_default()))
    }

    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn send(&self, method: &str, path: &str, body: Value) -> Value {
        let (code, answer) = self.request(method, path, Some(&body)).unwrap();
        assert!(code < 300, "{method} {path}: {answer}");
        answer
    }

    /// Returns the object, or null if there is none.
    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path, None).ok().filter(|(code, _)| *code == 200).unwrap_or_default().1
    }

    /// Renews the node's Lease, as its kubelet does. A failure is left for the next renewal.
    pub fn renew_node_lease(&self, node: &str) {
        const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
        let now = format!("{:.6}", jiff::Timestamp::now());
        let lease = json!({"metadata": {"name": node}, "spec": {"renewTime": now}});
        let renewed = self.request("PATCH", &format!("{LEASES}/{node}"), Some(&lease));
        if !matches!(renewed, Ok((200, _))) {
            drop(self.request("POST", LEASES, Some(&lease)));
        }
    }

    /// Returns the first version of the object that has `pattern`.
    #[track_caller]
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn await_object(&self, path: &str, pattern: Value) -> Value {
        wait_for(&format!("{pattern} in {path}"), || {
            let mut object = self.get(path);
            if super::has(&object, &pattern) {
                return Ok(object);
            }
            object.pointer_mut("/metadata/managedFields").map(Value::take);
            Err(object.to_string())
        })
    }

    /// Every version of every object from now on, until the server stops.
    pub fn watch(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let mut version =
            self.get(&format!("{path}?limit=1"))["metadata"]["resourceVersion"].take();
        let (api, path) = (self.clone(), path.to_owned());
        let open = move |version: &Value| {
            let path = format!("{path}?watch=1&resourceVersion={}", version.as_str()?);
            api.open("GET", &path, None)
                .ok()
                .filter(|(code, _)| *code == 200)
                .map(|(_, reader)| reader.lines())
        };
        let mut lines = open(&version);
        // The server disconnects a reader that falls behind, so the watch resumes from the last
        // version.
        std::iter::from_fn(move || {
            loop {
                let line = lines.as_mut()?.next().and_then(Result::ok);
                match line.and_then(|line| serde_json::from_str::<Value>(&line).ok()) {
                    Some(event) if event["type"] == "ERROR" => return None,
                    Some(mut event) => {
                        version = event["object"]["metadata"]["resourceVersion"].clone();
                        return Some(event["object"].take());
                    }
                    None => lines = open(&version),
                }
            }
        })
    }
}
