//! The resources that a daemon could leak.

use std::fs;
use std::path::{Path, PathBuf};

use rig::{Machine, Process, children, descriptors, status_figure, wait_for};

/// The allocator keeps some of what it has once needed. This bound is for fragmentation and for
/// memory from outside `malloc`; `heap.rs` finds small leaks.
const HEAP_SLACK_KIB: u64 = 768;
/// The history is kept in two files of about 1 MiB each.
const HISTORY_KIB: u64 = 2 * 1024 + 8;

#[derive(Debug)]
pub struct Footprint {
    /// Heap and stacks. The rest of its memory is the program, which cannot grow.
    heap_kib: u64,
    descriptors: usize,
    threads: u64,
    /// Child processes, including zombies.
    children: usize,
    files: usize,
    history_kib: u64,
    other_disk_kib: u64,
}

impl Footprint {
    pub fn of(machine: &Machine, daemon: &Process) -> Self {
        let (history, others): (Vec<_>, Vec<_>) = (files(&machine.path("state")).into_iter())
            .partition(|(path, _)| path.extension().is_some_and(|extension| extension == "jsonl"));
        Self {
            heap_kib: status_figure(daemon.pid(), "RssAnon"),
            descriptors: descriptors(daemon.pid()).len(),
            threads: status_figure(daemon.pid(), "Threads"),
            children: children(daemon.pid()).len(),
            files: others.len(),
            history_kib: kib(&history),
            other_disk_kib: kib(&others),
        }
    }

    /// Asserts that nothing has grown. It polls, since a running probe holds descriptors and a
    /// child.
    #[track_caller]
    pub fn assert_no_growth(&self, machine: &Machine, daemon: &Process, work: &str) {
        let after = wait_for(&format!("no more than {self:?}"), || {
            let now = Self::of(machine, daemon);
            let is_flat = now.heap_kib <= self.heap_kib + HEAP_SLACK_KIB
                && now.descriptors <= self.descriptors
                // A running pass has a thread for each read, and tokio's pool keeps those it starts.
                && now.threads <= self.threads + 4
                && now.children == 0
                && now.files <= self.files
                && now.history_kib <= HISTORY_KIB
                // The state files grow a little as the counters in them gain digits.
                && now.other_disk_kib <= self.other_disk_kib + 4;
            if is_flat { Ok(now) } else { Err(format!("{now:?}")) }
        });
        println!("before {work}: {self:?}\nafter  {work}: {after:?}");
    }
}

pub fn disk_kib(folder: &Path) -> u64 {
    kib(&files(folder))
}

fn kib(files: &[(PathBuf, u64)]) -> u64 {
    files.iter().map(|(_, size)| size).sum::<u64>().div_ceil(1024)
}

/// Every file and its size. A folder counts as an empty file.
fn files(folder: &Path) -> Vec<(PathBuf, u64)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let size = entry.metadata().ok().filter(fs::Metadata::is_file).map_or(0, |file| file.len());
        found.push((entry.path(), size));
        found.extend(files(&entry.path()));
    }
    found
}
