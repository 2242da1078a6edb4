//! Decides whether the node requests a repair, a reboot or a self-test, or needs an operator.

mod draft;
mod facts;
mod reconcile;
mod repair;
mod sentinel;
mod settings;

pub use self::facts::{Facts, Forbidden, SelfTestFacts, Sentinel};
pub use self::reconcile::{idle_reason, reconcile, reconcile_queue};
pub use self::repair::completed_reset;
pub use self::settings::Repair;
