//! What a vendor's ticket needs.
//!
//! [`contents`] says what a report holds, and [`files`] lays that out. An anonymous report first
//! loses its `free_text`, and then gets `pseudonyms` for whatever identifies the machine.

pub mod contents;
pub mod files;
mod free_text;
mod pseudonyms;
mod summary;
