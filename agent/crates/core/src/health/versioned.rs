//! Parses a stored file that has a `version`, and tells a corrupt one from one that is too new.

use serde::Deserialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("it is corrupt: {0}")]
    Corrupt(serde_json::Error),
    #[error("it has version {version}, and this agent reads up to {latest}")]
    TooNew { version: u64, latest: u64 },
}

pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], latest: u64) -> Result<T, ParseError> {
    #[derive(Deserialize)]
    struct Header {
        version: u64,
    }

    // The version is read first, since a newer file may not parse at all.
    let Header { version } = serde_json::from_slice(bytes).map_err(ParseError::Corrupt)?;
    if version > latest {
        return Err(ParseError::TooNew { version, latest });
    }
    serde_json::from_slice(bytes).map_err(ParseError::Corrupt)
}
