//! A real registry on loopback, and images for it that are made with `tar`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Machine, Process, free_port, merge, needs_programs, wait_until};

/// The user `ali`, with the password `sesame`.
const PASSWORDS: &str = "ali:$2b$04$m2Fq0nFoxMMid8xxxDhYBu3eiVjwrWPhfQUDOXrHjwqjuFi.xlsNK\n";
const OCI: &str = "application/vnd.oci.image";

pub struct Registry {
    pub address: String,
    server: Option<Process>,
    machine: Machine,
}

impl Registry {
    pub fn start() -> Option<Self> {
        if !needs_programs(&["docker-registry", "openssl"]) {
            return None;
        }
        let mut registry = Self {
            address: format!("127.0.0.1:{}", free_port()),
            server: None,
            machine: Machine::new(),
        };
        registry.serve(json!({}));
        Some(registry)
    }

    fn serve(&mut self, extra: Value) {
        self.stop();
        let storage = json!({"filesystem": {"rootdirectory": self.machine.path("storage")}});
        let mut config =
            json!({"version": 0.1, "storage": storage, "http": {"addr": self.address}});
        merge(&mut config, extra);
        self.machine.write("registry.yaml", config.to_string());
        self.server = Some(
            Process::start(
                self.machine.program("docker-registry").args(["serve", "registry.yaml"]),
            )
            .quiet(),
        );
        wait_until("the registry", || TcpStream::connect(&self.address).is_ok());
    }

    /// Starts the registry again after [`Self::stop`], with what it had.
    pub fn resume(&mut self) {
        self.serve(json!({}));
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Restarts the registry with TLS and a password. Returns the path of its CA certificate.
    pub fn lock(&mut self) -> PathBuf {
        Process::start(
            self.machine.program("sh").args(["-ec", super::control_plane::CERTIFICATES]),
        )
        .finish()
        .exited(0);
        self.machine.write("passwords", PASSWORDS);
        let tls = json!({"certificate": "api.crt", "key": "api.key"});
        self.serve(json!({"http": {"tls": tls}, "auth": {"htpasswd": {"realm": "test", "path": "passwords"}}}));
        self.machine.path("ca.crt")
    }

    /// Sends one request, which must succeed, and returns the response.
    fn send(&self, request: &str, kind: &str, body: &[u8]) -> String {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        let head = format!(
            "{request} HTTP/1.0\r\nHost: {}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n",
            self.address,
            body.len()
        );
        stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.0 20"), "{request}: {response}");
        response
    }

    fn describe(&self, kind: &str, bytes: &[u8]) -> Value {
        self.machine.write("blob", bytes);
        let sum =
            Process::start(self.machine.program("sha256sum").arg("blob")).finish().exited(0).stdout;
        json!({"mediaType": format!("{OCI}.{kind}"), "size": bytes.len(), "digest": format!("sha256:{}", &sum[..64])})
    }

    fn push_blob(&self, kind: &str, bytes: &[u8]) -> Value {
        let started = self.send("POST /v2/p/blobs/uploads/", "text/plain", b"");
        let place = started.lines().find_map(|line| line.strip_prefix("Location: ")).unwrap();
        let descriptor = self.describe(kind, bytes);
        self.send(
            &format!("PUT {place}&digest={}", descriptor["digest"].as_str().unwrap()),
            "application/octet-stream",
            bytes,
        );
        descriptor
    }

    fn push_manifest(&self, tag: &str, kind: &str, mut manifest: Value) -> Value {
        merge(&mut manifest, json!({"schemaVersion": 2, "mediaType": format!("{OCI}.{kind}")}));
        self.send(
            &format!("PUT /v2/p/manifests/{tag}"),
            &format!("{OCI}.{kind}"),
            manifest.to_string().as_bytes(),
        );
        self.describe(kind, manifest.to_string().as_bytes())
    }

    /// Pushes `p:TAG`, with a layer for each folder. Returns its descriptor, with those of the layers.
    pub fn push(&self, tag: &str, folders: &[&Path]) -> Value {
        let layer = |folder: &&Path| {
            Process::start(
                self.machine.program("tar").args(["-czf", "layer", "-C"]).arg(folder).arg("."),
            )
            .finish()
            .exited(0);
            self.push_blob("layer.v1.tar+gzip", &fs::read(self.machine.path("layer")).unwrap())
        };
        self.push_layers(tag, folders.iter().map(layer).collect())
    }

    /// Pushes files as ORAS does: each is a layer of its own, with the media type of an archive.
    pub fn push_files(&self, tag: &str, files: &[(&str, &[u8])]) {
        let layer = |(name, contents): &(&str, &[u8])| {
            let mut layer = self.push_blob("layer.v1.tar", contents);
            layer["annotations"] = json!({"org.opencontainers.image.title": name});
            layer
        };
        self.push_layers(tag, files.iter().map(layer).collect());
    }

    fn push_layers(&self, tag: &str, layers: Vec<Value>) -> Value {
        let manifest = json!({"config": self.push_blob("config.v1+json", b"{}"), "layers": layers});
        let mut descriptor = self.push_manifest(tag, "manifest.v1+json", manifest);
        descriptor["layers"] = layers.into();
        descriptor
    }

    /// Pushes an index, and returns its descriptor. Each image is an architecture, which is empty for
    /// an entry with no platform, and the descriptor that a push returned.
    pub fn push_index(&self, tag: &str, images: &[(&str, &Value)]) -> Value {
        let entry = |(architecture, image): &(&str, &Value)| {
            let mut entry = json!({"mediaType": image["mediaType"], "size": image["size"], "digest": image["digest"]});
            if !architecture.is_empty() {
                entry["platform"] = json!({"os": "linux", "architecture": architecture});
            }
            entry
        };
        let manifests: Vec<_> = images.iter().map(entry).collect();
        self.push_manifest(tag, "index.v1+json", json!({"manifests": manifests}))
    }

    /// Changes one bit of a stored blob.
    pub fn corrupt(&self, descriptor: &Value) {
        let sum = &descriptor["digest"].as_str().unwrap()["sha256:".len()..];
        let path = self
            .machine
            .path(&format!("storage/docker/registry/v2/blobs/sha256/{}/{sum}/data", &sum[..2]));
        let mut bytes = fs::read(&path).unwrap();
        // This byte is in the gzip header's timestamp, which only the digest protects.
        bytes[4] ^= 1;
        fs::write(path, bytes).unwrap();
    }

    pub fn source(&self, suffix: &str) -> Value {
        json!({"image": format!("{}/p{suffix}", self.address)})
    }

    /// A machine that may pull from this registry over plain HTTP.
    pub fn machine(&self) -> Machine {
        let machine = Machine::new();
        machine.configure(json!({"maintenance": {"sources": {"plainHttp": [self.address]}}}));
        machine
    }
}
