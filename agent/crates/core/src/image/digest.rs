//! The digests by which a registry names manifests and layers.

use std::fmt;

use serde::Deserialize;
use sha2::{Digest as _, Sha256, Sha384, Sha512};

use crate::text;

/// `ALGORITHM:HEX`, with an algorithm that we can compute. It is thus safe in a URL.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

#[derive(Debug, thiserror::Error)]
#[error("its digest is {actual}, and should be {expected}")]
pub struct Mismatch {
    expected: Digest,
    actual: Digest,
}

impl Digest {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn verify(&self, expected: &Self) -> Result<(), Mismatch> {
        if self == expected {
            return Ok(());
        }
        Err(Mismatch { expected: expected.clone(), actual: self.clone() })
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_valid = text.split_once(':').is_some_and(|(algorithm, sum)| {
            Hasher::named(algorithm).is_some() && sum.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        if is_valid { Ok(Self(text)) } else { Err(format!("`{text}` is not a SHA-2 digest")) }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub enum Hasher {
    Sha256(Sha256),
    Sha384(Sha384),
    Sha512(Sha512),
}

impl Default for Hasher {
    fn default() -> Self {
        Self::Sha256(Sha256::new())
    }
}

impl Hasher {
    fn named(algorithm: &str) -> Option<Self> {
        match algorithm {
            "sha256" => Some(Self::Sha256(Sha256::new())),
            "sha384" => Some(Self::Sha384(Sha384::new())),
            "sha512" => Some(Self::Sha512(Sha512::new())),
            _ => None,
        }
    }

    /// A hasher with the algorithm of `digest`.
    pub fn like(digest: &Digest) -> Self {
        digest.0.split(':').next().and_then(Self::named).unwrap_or_default()
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(state) => state.update(bytes),
            Self::Sha384(state) => state.update(bytes),
            Self::Sha512(state) => state.update(bytes),
        }
    }

    pub fn finish(self) -> Digest {
        let (algorithm, sum) = match self {
            Self::Sha256(state) => ("sha256", state.finalize().to_vec()),
            Self::Sha384(state) => ("sha384", state.finalize().to_vec()),
            Self::Sha512(state) => ("sha512", state.finalize().to_vec()),
        };
        Digest(format!("{algorithm}:{}", text::hex(sum)))
    }
}
