//! The lock that `agent selftest` holds while it runs, so that no job starts beside it. A Slurm job
//! cannot wait, so its Prolog asks the self-test to end, by writing to the file.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nodekeeper_core::job::journal::LocalState;
use nodekeeper_core::job::transition::Transition;
use nodekeeper_core::job::wait::WaitReason;
use nodekeeper_core::slot::coordinator::Coordinator;

use crate::host::files::{self, Readers};

/// The daemon holds the lock for a moment each time that it looks at it.
const SECOND_TRY_AFTER: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct ForegroundLock {
    path: PathBuf,
}

impl ForegroundLock {
    pub fn new(state_dir: &Path) -> Self {
        Self { path: state_dir.join("selftest.lock") }
    }

    /// `None` if another self-test holds it. It is held until the file is closed.
    pub fn take(&self) -> io::Result<Option<File>> {
        if let Some(state_dir) = self.path.parent() {
            files::make_durable_folder(state_dir, Readers::Anyone)?;
        }
        let file = files::open_lock(&self.path)?;
        let locked = file.try_lock().or_else(|_| {
            sleep(SECOND_TRY_AFTER);
            file.try_lock()
        });
        match locked {
            Ok(()) => fs::write(&self.path, "").map(|()| Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Completes once [`Self::ask_to_end`] has been called since the lock was taken.
    pub async fn asked_to_end(&self) {
        while !self.path.metadata().is_ok_and(|file| file.len() > 0) {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Ends a running self-test, and waits up to `limit` for that.
    pub fn ask_to_end(&self, limit: Duration) -> io::Result<()> {
        let asked = Instant::now();
        while self.is_held() && asked.elapsed() < limit {
            // The write is repeated, since a self-test that is just starting empties the file.
            fs::write(&self.path, "end\n")?;
            sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn is_held(&self) -> bool {
        File::open(&self.path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Coordinator for ForegroundLock {
    fn admit(&self, _local: &LocalState, transition: &Transition) -> Result<(), WaitReason> {
        if transition.starts_work() && self.is_held() {
            return Err(WaitReason::ForegroundSelfTest);
        }
        Ok(())
    }
}
