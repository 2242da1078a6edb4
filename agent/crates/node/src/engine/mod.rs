//! The maintenance loop: observe, decide, persist, act, publish.
//!
//! It has a thread of its own, because it waits for the disk and `agent status` must not.

mod commands;
mod drift;
mod driver;
pub mod handle;
mod publisher;
mod secret_reader;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use nodekeeper_core::slot::coordinator::Coordinator;

use self::driver::Engine;
use self::handle::{Handle, Message};
use self::publisher::Publisher;
use crate::context::Context;
use crate::probes::monitor::Monitor;
use crate::store::Store;

/// Starts the engine's thread, from inside the runtime. Once `stopping` is set, it starts nothing more.
/// Unless `resumes_jobs` is true, it leaves an unfinished job alone until a command asks for work.
pub fn spawn(
    context: Context,
    store: Store,
    monitor: Monitor,
    coordinator: Box<dyn Coordinator>,
    stopping: Arc<AtomicBool>,
    resumes_jobs: bool,
) -> io::Result<Handle> {
    let (inbox, messages) = mpsc::channel();
    let (publisher, published) = Publisher::new();
    let handle = Handle { inbox: inbox.clone(), published };
    let mut engine = Engine::new(context, store, monitor, coordinator, stopping, inbox, publisher);
    engine.is_active = resumes_jobs;
    thread::Builder::new().name("maintenance".into()).spawn(move || {
        loop {
            let timeout = engine.turn();
            if let Ok(Message::Command(command, author, reply)) = messages.recv_timeout(timeout) {
                drop(reply.send(commands::execute(&mut engine, command, author)));
            }
        }
    })?;
    Ok(handle)
}
