//! Keeps code that the daemon has finished with out of its resident memory.
//!
//! With each page of code that runs, the kernel maps its neighbours, up to 2 MiB of them. Starting
//! up, or one job, thus maps nearly the whole program, of which an idle daemon runs a small part.

#![expect(unsafe_code, reason = "madvise has no safe wrapper")]

use std::ops::Range;
use std::time::Duration;

use nix::libc;
use tokio::time::sleep;

const STARTING_UP: Duration = Duration::from_secs(5);
const INTERVAL: Duration = Duration::from_mins(1);

pub async fn keep_small() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let Some(code) = code_around((code_around as *const ()).addr(), &maps) else { return };
    drop(maps);
    sleep(STARTING_UP).await;
    loop {
        // SAFETY: the range maps the program's file and is never written, so a page that is needed
        // again comes back the same. It comes from the page cache, with no read of the disk.
        unsafe { libc::madvise(code.start as *mut _, code.len(), libc::MADV_DONTNEED) };
        sleep(INTERVAL).await;
    }
}

/// `None` unless a file is behind it: an executable packer's copy of the code would be lost.
fn code_around(address: usize, maps: &str) -> Option<Range<usize>> {
    maps.lines().find_map(|line| {
        let [range, "r-xp", _, _, inode, ..] = *line.split_whitespace().collect::<Vec<_>>() else {
            return None;
        };
        let (start, end) = range.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        (inode != "0" && range.contains(&address)).then_some(range)
    })
}

#[test]
fn only_code_that_a_file_can_give_back_is_let_go() {
    let maps = "1000-2000 r--p 00000000 fe:00 7 /usr/bin/agent\n\
                2000-5000 r-xp 00001000 fe:00 7 /usr/bin/agent (deleted)\n\
                5000-6000 r-xp 00000000 00:00 0\n";
    let found = [0x1800, 0x2800, 0x5000].map(|address| code_around(address, maps));
    assert_eq!(found, [None, Some(0x2000..0x5000), None]);
}
