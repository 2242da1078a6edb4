//! Reads a NodeWright package's `config.json` from disk.

use std::path::Path;

use nodekeeper_core::model::document::BadFile;
use nodekeeper_core::model::package::nodewright::{Config, STEPS};

use crate::host::document;

/// Reads and validates the `config.json` of the package in `dir`.
pub fn read_config(dir: &Path) -> Result<Config, BadFile> {
    let source = document::read(&dir.join("config.json"))?.named("config.json");
    let config: Config = source.json()?;
    let has_script = |path: &Path| dir.join(STEPS).join(path).is_file();
    config.validate(&has_script).map_err(|cause| source.error(cause))?;
    Ok(config)
}
