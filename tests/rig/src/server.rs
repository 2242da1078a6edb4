//! What the rig's own HTTP servers and clients share. They write to the socket themselves, since tests
//! need answers that stall, break off or never come.

use std::io::{BufRead, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::Value;

/// A server on loopback, which runs until it is dropped.
pub struct Server<S> {
    pub address: String,
    /// `None` only while it is being dropped.
    state: Option<Arc<Mutex<S>>>,
}

impl<S: Send + 'static> Server<S> {
    /// `serve` gets one connection at a time.
    pub fn start(state: S, serve: impl Fn(TcpStream, &Arc<Mutex<S>>) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::downgrade(&state);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(state) = shared.upgrade() else { return };
                serve(stream, &state);
            }
        });
        Self { address, state: Some(state) }
    }

    pub fn state(&self) -> MutexGuard<'_, S> {
        self.state.as_ref().unwrap().lock().unwrap()
    }
}

impl<S> Drop for Server<S> {
    /// Connects once more, so that the server's thread wakes and exits.
    fn drop(&mut self) {
        self.state = None;
        drop(TcpStream::connect(&self.address));
    }
}

/// The first line and the headers of a request or a response.
pub fn read_head(reader: &mut impl BufRead) -> Vec<String> {
    reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

/// The body that follows `head`, read by its length.
pub fn read_json(reader: impl Read, head: &[String]) -> Option<Value> {
    let length =
        |line: &String| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok();
    serde_json::from_reader(reader.take(head.iter().find_map(length)?)).ok()
}

/// `header` is one more line, or empty.
pub fn response(status: u16, header: &str, body: &str) -> String {
    let head = format!("HTTP/1.0 {status} X\r\ncontent-length: {}\r\n{header}", body.len());
    format!("{}\r\n\r\n{body}", head.trim_end())
}
