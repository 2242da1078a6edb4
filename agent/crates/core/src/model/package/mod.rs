//! Packages: their fields, their validation, and the formats that they are fetched in.

pub mod change_kind;
pub mod content;
pub mod nodewright;
pub mod nodewright_id;
pub mod nodewright_import;
mod origin;
mod secret;
mod spec;
pub mod validate;

pub use self::origin::Origin;
pub use self::secret::{SecretEnv, SecretKey, SecretSource};
pub use self::spec::{
    DEFAULT_ATTEMPTS, IfKilled, Interrupt, InterruptKind, MAX_PACKAGES, OnTimeout, Package,
    Scripts, Stage, Stages,
};
