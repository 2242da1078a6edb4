//! How long every part of the agent pauses before it tries a failed call again.
//!
//! The base pause doubles after each failure, and a random amount of up to the base is added, so
//! that a fleet does not retry in step. The crates that do I/O draw the random part, with `backon`.

use std::time::Duration;

/// The first pause is thus 125 to 250 ms.
pub const FIRST_BASE: Duration = Duration::from_millis(125);
/// The longest pauses are thus 15 to 30 s.
pub const MAX_BASE: Duration = Duration::from_secs(15);
