//! Everything that must survive a restart or a reboot. These types are the stored format.
//!
//! Anyone may read the journal, so it holds no script, `env` or `config`. It refers to those by
//! [`Revision`].

mod failure;
mod grant;
mod ids;
mod job;
mod local_state;
mod root;
mod task;

pub use self::failure::{Failure, FailureReason};
pub use self::grant::{Grant, GrantState};
pub use self::ids::{Revision, StepId};
pub use self::job::{Baseline, Change, Job, Target};
pub use self::local_state::LocalState;
pub use self::root::{DrainOwnership, Ending, Installed, Journal, QueueEntry, Unsettled};
pub use self::task::{Progress, Task, Work};
