//! All that we know of NodeWright, formerly Skyhook: its packages, its agent's command line and
//! files, the marks that its operator leaves on a Node, and its resources.
//!
//! One package runner serves twice. Under NodeWright's operator it is `agent nodewright`. Under our
//! daemon it is what each stage of such a package calls, so the lifecycle sees only ordinary steps.

mod config;
mod copy;
#[cfg(test)]
mod fuzz;
pub mod hosted;
pub mod import;
mod interrupt;
mod mode;
pub mod operated;
mod records;

use std::collections::BTreeMap;

pub use config::Mode;
pub use hosted::manifest;

/// Before and after the project's renaming.
const PREFIXES: [&str; 2] = ["skyhook.nvidia.com/", "nodewright.nvidia.com/"];

/// The resource that a Node's annotations show to be in the middle of its work there.
pub fn work_under_way(annotations: &BTreeMap<String, String>) -> Option<&str> {
    annotations.iter().find_map(|(key, value)| {
        match (
            PREFIXES.iter().find_map(|it| key.strip_prefix(it))?.split_once('_')?,
            value.as_str(),
        ) {
            (("status", resource), "in_progress" | "erroring") | (("cordon", resource), "true") => {
                Some(resource)
            }
            _ => None,
        }
    })
}
