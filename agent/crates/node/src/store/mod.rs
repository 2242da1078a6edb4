//! The journal and its documents on disk, and the lock that gives one process the right to write.

#[cfg(test)]
mod fuzz;
mod version;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use nodekeeper_core::job::journal::{Journal, LocalState, Revision, StepId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::version::{Format, LATEST};
use crate::host::files::{self, Readers};
use crate::host::{Host, lock_holder};
use crate::step;

const JOURNAL: &str = "journal.json";
const CONTENTS: &str = "content";
const DOCUMENTS: &str = "rollouts";

#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    pub version: u32,
    #[serde(flatten)]
    pub content: T,
}

/// Why a stored file cannot be used. This is never treated as a missing file, because forgetting a
/// job would free its slot.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "{} is corrupt ({cause}). Check the node, then run `agent reset-journal` to set it aside",
        path.display()
    )]
    Corrupt { path: PathBuf, cause: String },
    #[error(
        "{} is too new: it has version {version}, and this agent reads up to {LATEST}. \
         Upgrade the agent again, or run `agent reset-journal` to set it aside",
        path.display()
    )]
    TooNew { path: PathBuf, version: u64 },
}

/// `None` if there is no journal. This needs neither root nor the lock.
pub fn read_journal(state_dir: &Path) -> Result<Option<Journal>, Unusable> {
    read(&state_dir.join(JOURNAL))
}

pub fn read_local_state(state_dir: &Path) -> Result<LocalState, Unusable> {
    let mut local = LocalState {
        journal: read_journal(state_dir)?.unwrap_or_default(),
        ..LocalState::default()
    };
    for revision in local.journal.revisions() {
        local.documents.insert(revision, read_required(document_path(state_dir, revision))?);
    }
    for id in local.journal.contents() {
        local.contents.insert(id, read_required(content_path(state_dir, id))?);
    }
    Ok(local)
}

fn read_required<T: DeserializeOwned>(path: PathBuf) -> Result<Arc<T>, Unusable> {
    let gone =
        |path| Unusable::Corrupt { path, cause: "the journal needs it, and it is gone".into() };
    read(&path)?.map(Arc::new).ok_or_else(|| gone(path))
}

/// Where the step with this id puts what it fetches.
pub fn content_folder(state_dir: &Path, id: StepId) -> PathBuf {
    state_dir.join(CONTENTS).join(id.0.to_string())
}

fn content_path(state_dir: &Path, id: StepId) -> PathBuf {
    content_folder(state_dir, id).join("content.json")
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Unusable> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }
    let bytes = files::if_present(fs::read(path))
        .map_err(|cause| Unusable::Unreadable { path: path.to_owned(), cause })?;
    let Some(bytes) = bytes else { return Ok(None) };
    // Serde's own message may quote a value, and a document's values are secret.
    let corrupt = |error: serde_json::Error| Unusable::Corrupt {
        path: path.to_owned(),
        cause: format!("at line {}, column {}", error.line(), error.column()),
    };
    let Header { version } = serde_json::from_slice(&bytes).map_err(corrupt)?;
    if version > LATEST.into() {
        return Err(Unusable::TooNew { path: path.to_owned(), version });
    }
    let stored: Versioned<T> = serde_json::from_slice(&bytes).map_err(corrupt)?;
    Ok(Some(stored.content))
}

fn write(path: &Path, content: &(impl Serialize + Format), readers: Readers) -> anyhow::Result<()> {
    let stored = Versioned { version: content.version(), content };
    let text = serde_json::to_string_pretty(&stored)? + "\n";
    files::replace(path, text.as_bytes(), readers)
        .with_context(|| format!("cannot write {}", path.display()))
}

fn document_path(state_dir: &Path, revision: Revision) -> PathBuf {
    state_dir.join(DOCUMENTS).join(format!("{}.json", revision.0))
}

/// The right to write the state folder.
pub struct Store {
    dir: PathBuf,
    _lock: File,
}

impl Store {
    pub fn lock(dir: &Path, host: &Host) -> anyhow::Result<Self> {
        // A process that was just killed takes a moment to let go.
        const TRIES: u32 = 25;
        let path = dir.join("lock");
        let lock = files::make_durable_folder(dir, Readers::Anyone)
            .and_then(|()| files::open_lock(&path))
            .with_context(|| format!("cannot use the state folder {}", dir.display()))?;
        for _ in 0..TRIES {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { dir: dir.to_owned(), _lock: lock }),
                Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            }
        }
        let holder =
            lock_holder::describe(&lock, &host.procfs).map(|holder| format!(" ({holder})"));
        bail!("another agent{} holds the lock {}", holder.unwrap_or_default(), path.display())
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Stores `after`. New documents are written before the journal, and unused ones are removed after
    /// it, so that the journal on disk never refers to a missing file.
    pub fn commit(&self, before: &LocalState, after: &mut LocalState) -> anyhow::Result<()> {
        let needed = after.journal.revisions();
        after.documents.retain(|revision, _| needed.contains(revision));
        let folder = self.dir.join(DOCUMENTS);
        for (revision, rollout) in &after.documents {
            if !before.documents.contains_key(revision) {
                files::make_durable_folder(&folder, Readers::Nobody)
                    .with_context(|| format!("cannot create {}", folder.display()))?;
                write(&document_path(&self.dir, *revision), &**rollout, Readers::Nobody)?;
            }
        }
        let kept = after.journal.contents();
        after.contents.retain(|id, _| kept.contains(id));
        for (id, content) in
            after.contents.iter().filter(|(id, _)| !before.contents.contains_key(id))
        {
            write(&content_path(&self.dir, *id), &**content, Readers::Nobody)?;
        }
        write(&self.dir.join(JOURNAL), &after.journal, Readers::Anyone)?;
        let running = after.journal.job.as_ref().and_then(|job| job.running);
        for id in files::numbered_entries(&self.dir.join(CONTENTS)).into_iter().map(StepId) {
            if !kept.contains(&id) && running != Some(id) {
                drop(fs::remove_dir_all(content_folder(&self.dir, id)));
            }
        }
        if !before.documents.keys().eq(after.documents.keys()) {
            let stored = files::numbered_entries(&folder).into_iter().map(Revision);
            for unused in stored.filter(|revision| !needed.contains(revision)) {
                drop(fs::remove_file(document_path(&self.dir, unused)));
            }
        }
        Ok(())
    }

    /// Moves the journal, and the files that it refers to, into a folder of their own. Nothing is deleted.
    pub fn set_aside(&self, now: Timestamp) -> anyhow::Result<PathBuf> {
        let aside = self.dir.join(format!("set-aside-{}", now.strftime("%Y%m%dT%H%M%S%.3fZ")));
        let move_all = || {
            files::make_durable_folder(&aside, Readers::Nobody)?;
            // The journal goes last, so that a crash in between leaves it still unusable, not half empty.
            for name in [step::FOLDER, CONTENTS, DOCUMENTS, JOURNAL] {
                files::if_present(fs::rename(self.dir.join(name), aside.join(name)))?;
            }
            files::sync_parent(&aside)
        };
        move_all().with_context(|| format!("cannot move the journal to {}", aside.display()))?;
        Ok(aside)
    }
}
