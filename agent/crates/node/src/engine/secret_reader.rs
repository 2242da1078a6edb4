//! Reads a package's secrets in the background, so that the engine never waits for a server or a
//! dead mount. The values are in memory only until their step has started.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nodekeeper_core::job::secrets::{ReadError, SecretStore, Unreadable};
use nodekeeper_core::model::names::MAX_ENV_VALUE;
use nodekeeper_core::model::package::{SecretEnv, SecretKey, SecretSource};
use nodekeeper_core::model::time::Now;
use tokio::sync::{Mutex, Notify};

use super::handle::Message;
use crate::context::Context;
use crate::coordinator::background::{Answer, BackgroundCall, Repeat, Server};
use crate::host::blocking::BlockingThread;
use crate::host::clock;
use crate::host::root::Root;
use crate::step::secrets::Secrets;

const FILE_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Reading {
    Pending,
    Read(Secrets),
    /// The read is tried again, with a back-off. It was first asked for at `since`.
    Failed {
        unreadable: Unreadable,
        since: Now,
    },
}

pub struct SecretReader {
    call: BackgroundCall<Sources>,
    /// What is being read, and since when.
    wanted: Option<(SecretEnv, Now)>,
    was_asked_this_turn: bool,
}

impl SecretReader {
    /// Must be called inside the runtime. The engine's `inbox` gets a wake-up at each answer.
    pub fn spawn(context: &Context, inbox: mpsc::Sender<Message>) -> Self {
        let sources = Sources {
            root: context.host.root.clone(),
            files: Mutex::default(),
            cluster: context.secret_store.clone(),
        };
        let answered = Arc::new(Notify::new());
        let call = BackgroundCall::spawn(sources, &answered);
        tokio::spawn(async move {
            loop {
                answered.notified().await;
                drop(inbox.send(Message::Wake));
            }
        });
        Self { call, wanted: None, was_asked_this_turn: false }
    }

    /// Starts to read `variables`, unless that has begun, and says how far it has come.
    pub fn read(&mut self, variables: &SecretEnv) -> Reading {
        if variables.is_empty() {
            return Reading::Read(Secrets::default());
        }
        self.was_asked_this_turn = true;
        self.wanted.take_if(|(wanted, _)| wanted != variables);
        let since = self.wanted.get_or_insert_with(|| (variables.clone(), clock::now())).1;
        self.call.set(Some(variables.clone()));
        match self.call.answer_to(variables) {
            Some(Ok(Ok(secrets))) => Reading::Read(secrets),
            Some(Ok(Err(unreadable))) => Reading::Failed { unreadable, since },
            Some(Err(_)) | None => Reading::Pending,
        }
    }

    /// Drops the values, so that the next step gets those of its own start.
    pub fn forget(&mut self) {
        self.wanted = None;
        self.call.set(None);
    }

    /// Stops a read that the engine no longer asks for.
    pub fn end_turn(&mut self) {
        if !std::mem::take(&mut self.was_asked_this_turn) {
            self.forget();
        }
    }
}

struct Sources {
    /// Where the host's `/` is mounted.
    root: PathBuf,
    files: Mutex<BlockingThread>,
    cluster: Option<Arc<dyn SecretStore>>,
}

impl Server for Sources {
    type Request = SecretEnv;
    type Reply = Result<Secrets, Unreadable>;

    async fn call(&self, variables: &SecretEnv) -> Answer<Self> {
        let mut secrets = Secrets::default();
        for (variable, source) in variables {
            let value = match source {
                SecretSource::Secret(key) => self.read_secret(key).await,
                SecretSource::File(path) => self.read_file(path).await,
            };
            match value {
                Ok(value) => secrets.insert(variable, value),
                Err(error) => return Ok(Err(Unreadable { variable: variable.clone(), error })),
            }
        }
        Ok(Ok(secrets))
    }

    fn repeat(_: &SecretEnv, reply: &Self::Reply) -> Repeat {
        if reply.is_ok() { Repeat::Never } else { Repeat::WithBackoff }
    }
}

impl Sources {
    async fn read_secret(&self, key: &SecretKey) -> Result<OsString, ReadError> {
        let no_cluster = || ReadError::NoCluster { secret: key.name.clone() };
        let value = self.cluster.as_ref().ok_or_else(no_cluster)?.read(key).await?;
        as_variable(value, &format!("the key `{}` of the Secret {}", key.key, key.name))
    }

    async fn read_file(&self, path: &Path) -> Result<OsString, ReadError> {
        let (root, on_host) = (self.root.clone(), path.to_owned());
        let read = move || Root(&root).bytes(&on_host);
        let read = self.files.lock().await.run_within(FILE_TIMEOUT, read).await;
        let file = format!("the file {}", path.display());
        Err(ReadError::Missing(match read {
            Some(Ok(Some(mut value))) => {
                // An editor or `echo` ends the file with a newline that is no part of the value.
                while value.pop_if(|byte| b"\r\n".contains(byte)).is_some() {}
                return as_variable(value, &file);
            }
            Some(Ok(None)) => format!("{file} is not on the node; put it there"),
            Some(Err(error)) => {
                format!("cannot read {error}; make it a file that the agent may read")
            }
            None => format!("{file} cannot be read in time; check its mount"),
        }))
    }
}

fn as_variable(value: Vec<u8>, source: &str) -> Result<OsString, ReadError> {
    if value.contains(&0) || value.len() > MAX_ENV_VALUE {
        return Err(ReadError::Missing(format!(
            "{source} does not fit in a variable; give it at most 127 KiB, and no NUL"
        )));
    }
    Ok(OsString::from_vec(value))
}
