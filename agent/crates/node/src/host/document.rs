use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use nodekeeper_core::model::document::{BadFile, MAX_BYTES, Source};

/// Reads `path`, or standard input for `-`.
pub fn read(path: &Path) -> Result<Source, BadFile> {
    let mut bytes = Vec::new();
    let read = if path == Path::new("-") {
        io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
    };
    match read {
        Ok(size) if size as u64 > MAX_BYTES => {
            Err(BadFile::new(path, "the file is larger than the limit of 1 MiB"))
        }
        Ok(_) => Source::decode(path, &bytes),
        Err(error) => Err(BadFile::new(path, error)),
    }
}
