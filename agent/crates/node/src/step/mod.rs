//! A step is one run of one task, under a supervisor process that outlives the daemon.
//!
//! The daemon writes the step's orders in `prepare`, and starts the [`supervisor`] in [`launch`].
//! The two share nothing but the step's folder, which [`Step`] describes, so any later daemon can
//! adopt the step.

mod deadline;
mod folder;
pub mod launch;
mod orders;
mod orphans;
pub mod output;
mod package_folder;
mod prepare;
mod registry_wait;
pub(crate) mod runner;
pub(crate) mod secrets;
pub mod supervisor;

pub use self::folder::{FOLDER, Label, Step};
pub use self::orphans::STEP_DIR_VARIABLE;
pub use self::package_folder::remove as remove_package_folder;
pub use self::runner::Killed;
