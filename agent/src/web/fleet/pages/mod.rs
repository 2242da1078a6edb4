//! The three pages, and what they share.

mod frame;
mod grid;
mod marks;
pub mod node;
pub mod overview;
mod parts;
pub mod rollout;
mod timeline;

pub use self::frame::Page;
