//! A step's output, bounded: its beginning and its end are kept, in numbered pieces.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::host::files;

const PIECE_BYTES: usize = 128 * 1024;
/// Besides the first.
const LAST_PIECES_KEPT: u64 = 2;
const GAP: &[u8] = b"\n[... output left out ...]\n";

fn piece(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("output.{number}"))
}

pub struct Writer {
    dir: PathBuf,
    number: u64,
    size: usize,
    file: Option<File>,
}

impl Writer {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), number: 0, size: 0, file: None }
    }

    /// Output that cannot be written is dropped: a full disk must not block the step.
    pub fn write(&mut self, bytes: &[u8]) {
        if self.size >= PIECE_BYTES {
            (self.number, self.size, self.file) = (self.number + 1, 0, None);
            if let Some(old @ 1..) = self.number.checked_sub(LAST_PIECES_KEPT) {
                drop(fs::remove_file(piece(&self.dir, old)));
            }
        }
        if self.file.is_none() {
            self.file = files::private().append(true).open(piece(&self.dir, self.number)).ok();
        }
        drop(self.file.as_mut().map(|file| file.write_all(bytes)));
        self.size += bytes.len();
    }
}

/// Reads the output from the start, and can come back for more.
pub struct Reader {
    dir: PathBuf,
    number: u64,
    offset: u64,
    /// The start of a character or line end whose rest has not been written yet.
    held: Vec<u8>,
}

impl Reader {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), number: 0, offset: 0, held: Vec::new() }
    }

    /// What has been written since the last call. Pass `ended` once no more can come.
    pub fn more(&mut self, ended: bool) -> io::Result<String> {
        let mut bytes = std::mem::take(&mut self.held);
        for number in self.pieces()? {
            let Some(mut file) = files::if_present(File::open(piece(&self.dir, number)))? else {
                continue;
            };
            if number > self.number {
                if number > self.number + 1 {
                    bytes.extend(GAP);
                }
                (self.number, self.offset) = (number, 0);
            }
            file.seek(SeekFrom::Start(self.offset))?;
            self.offset += file.read_to_end(&mut bytes)? as u64;
        }
        if !ended {
            let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
            let unfinished = unfinished.max(bytes.ends_with(b"\r").into());
            self.held = bytes.split_off(bytes.len() - unfinished);
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn pieces(&self) -> io::Result<Vec<u64>> {
        let entries = files::if_present(fs::read_dir(&self.dir))?.into_iter().flatten().flatten();
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("output.")?.parse().ok();
        let mut numbers: Vec<u64> =
            entries.filter_map(number).filter(|it| *it >= self.number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }
}
