//! `agent fleet status` and `agent fleet ui`.

mod page;
mod server;
mod setup;
mod status;

pub use self::setup::Ui;
