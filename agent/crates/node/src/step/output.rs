//! A step's output, in numbered chunks. To bound its size, only the first and the last few are kept.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::host::files;

const CHUNK_BYTES: usize = 128 * 1024;
const LAST_CHUNKS_KEPT: u64 = 2;
const GAP: &[u8] = b"\n[... output left out ...]\n";

fn chunk_path(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("output.{number}"))
}

pub(super) struct Writer {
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
        if bytes.is_empty() {
            return;
        }
        if self.size >= CHUNK_BYTES {
            self.start_next_chunk();
        }
        if self.file.is_none() {
            self.file = files::private().append(true).open(chunk_path(&self.dir, self.number)).ok();
        }
        if let Some(file) = &mut self.file {
            drop(file.write_all(bytes));
        }
        self.size += bytes.len();
    }

    fn start_next_chunk(&mut self) {
        self.number += 1;
        self.size = 0;
        self.file = None;
        // Chunk 0 is always kept.
        if self.number > LAST_CHUNKS_KEPT {
            drop(fs::remove_file(chunk_path(&self.dir, self.number - LAST_CHUNKS_KEPT)));
        }
    }
}

/// Reads the output from the start, and can come back for more.
pub struct Reader {
    dir: PathBuf,
    number: u64,
    offset: u64,
    /// The start of a character or line end whose rest has not been written yet.
    incomplete: Vec<u8>,
}

impl Reader {
    pub fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned(), number: 0, offset: 0, incomplete: Vec::new() }
    }

    /// Returns what has been written since the last call. Set `ended` once the step has ended, so that
    /// nothing is held back.
    pub fn more(&mut self, ended: bool) -> io::Result<String> {
        let mut bytes = std::mem::take(&mut self.incomplete);
        for number in self.unread_chunks()? {
            let Some(mut file) = files::if_present(File::open(chunk_path(&self.dir, number)))?
            else {
                continue;
            };
            if number > self.number {
                if number > self.number + 1 {
                    bytes.extend(GAP);
                }
                self.number = number;
                self.offset = 0;
            }
            file.seek(SeekFrom::Start(self.offset))?;
            self.offset += file.read_to_end(&mut bytes)? as u64;
        }
        if !ended {
            self.incomplete = bytes.split_off(bytes.len() - incomplete_suffix_len(&bytes));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The numbers of the chunks that have not been read to their end, in order.
    fn unread_chunks(&self) -> io::Result<Vec<u64>> {
        let Some(entries) = files::if_present(fs::read_dir(&self.dir))? else {
            return Ok(Vec::new());
        };
        let mut numbers: Vec<u64> = entries
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.strip_prefix("output.")?.parse().ok())
            .filter(|&number| number >= self.number)
            .collect();
        numbers.sort_unstable();
        Ok(numbers)
    }
}

/// How many bytes at the end are half of a UTF-8 character, or the `\r` of what may be `\r\n`.
fn incomplete_suffix_len(bytes: &[u8]) -> usize {
    if bytes.ends_with(b"\r") {
        return 1;
    }
    bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len())
}
