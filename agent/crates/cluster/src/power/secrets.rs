//! Reads a BMC's password and certificates. They are read at each use, so a Secret can be rotated.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use nodekeeper_core::model::document::{BadFile, MAX_BYTES, Source};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::SecretString;

/// The file's one line. Spaces count, since a password may begin or end with one.
pub fn password(path: &Path) -> Result<SecretString, BadFile> {
    let text = read(path)?;
    match text.trim_end_matches('\n') {
        "" => Err(BadFile::new(path, "the file is empty; put the password in it")),
        lines if lines.contains('\n') => {
            Err(BadFile::new(path, "the file has several lines; put only the password in it"))
        }
        password => Ok(password.into()),
    }
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, BadFile> {
    let text = read(path)?;
    let found: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(text.as_bytes()).map(Result::ok).collect();
    let has_usable = |found: &Vec<CertificateDer>| {
        found.iter().any(|certificate| RootCertStore::empty().add(certificate.clone()).is_ok())
    };
    (found.filter(has_usable))
        .ok_or_else(|| BadFile::new(path, "the file must have certificates in PEM format"))
}

fn read(path: &Path) -> Result<String, BadFile> {
    let mut bytes = Vec::new();
    (File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)))
        .map_err(|error| BadFile::new(path, error))?;
    Ok(Source::decode(path, &bytes)?.into_text())
}
