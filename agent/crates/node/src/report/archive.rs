//! Packs a report's files as a gzipped tar archive.

use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use nodekeeper_core::report::contents::Report;
use tar::{Builder, EntryType, Header};

/// The one folder in the archive. It does not name the node, which may be secret.
const FOLDER: &str = "nodekeeper-report";

pub fn pack(report: Report) -> anyhow::Result<Vec<u8>> {
    let modified = report.overview.created_at.as_second().try_into().unwrap_or_default();
    let mut archive = Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for file in report.into_files()? {
        let mut header = header(file.contents.len(), modified)?;
        let path = format!("{FOLDER}/{}", file.path);
        archive.append_data(&mut header, path, file.contents.as_bytes())?;
    }
    Ok(archive.into_inner()?.finish()?)
}

/// Of a file that stays private when it is unpacked, and names no user.
fn header(size: usize, modified: u64) -> io::Result<Header> {
    let mut header = Header::new_ustar();
    header.set_entry_type(EntryType::Regular);
    header.set_size(size.try_into().map_err(io::Error::other)?);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(modified);
    Ok(header)
}
