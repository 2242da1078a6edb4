//! Controls the power of nodes. `planner::power` decides when.
//!
//! | File | Owns |
//! |---|---|
//! | `config` | the file of `--power-config` |
//! | `secrets` | the password and certificate files that it names |
//! | `redfish`, `tls` | single calls to a BMC, and which certificates are trusted |
//! | `sequence` | off, wait, on |
//! | `command` | a site's own command |
//!
//! Every error here ends up in the ledger and in Events. None may quote a password, a BMC's reply or a
//! command's output.

pub(crate) mod command;
pub(crate) mod config;
pub(crate) mod redfish;
mod secrets;
pub(crate) mod sequence;
mod tls;

pub use self::config::PowerConfig;
