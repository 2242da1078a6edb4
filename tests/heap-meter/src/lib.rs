//! Under `LD_PRELOAD`, counts the bytes that a process has taken from glibc's `malloc` and not freed.
//!
//! The library connects to the Unix socket that `HEAP_METER` names. Each request is a number of
//! bytes to leak, which may be 0, and each answer is the lowest count since the previous answer.
//! Both are a `usize` in native byte order. Child processes do not load the library.

#![expect(unsafe_code, reason = "this is a C library")]
#![expect(clippy::missing_safety_doc, reason = "each function has the contract of stdlib.h")]

use std::ffi::{c_int, c_void};
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use nix::libc::{ENOMEM, malloc_usable_size};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static LOWEST: AtomicUsize = AtomicUsize::new(usize::MAX);
/// `free` ignores blocks that fit in this many bytes, so what leaks is the program's own memory.
static TO_LEAK: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn __libc_malloc(size: usize) -> *mut c_void;
    safe fn __libc_calloc(count: usize, size: usize) -> *mut c_void;
    safe fn __libc_memalign(alignment: usize, size: usize) -> *mut c_void;
    fn __libc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn __libc_free(block: *mut c_void);
}

/// Counts a block that glibc has just returned, which may be null.
fn count(block: *mut c_void) -> *mut c_void {
    // SAFETY: the block is live or null.
    LIVE.fetch_add(unsafe { malloc_usable_size(block) }, SeqCst);
    block
}

fn uncount(size: usize) {
    LOWEST.fetch_min(LIVE.fetch_sub(size, SeqCst).wrapping_sub(size), SeqCst);
}

#[unsafe(no_mangle)]
pub extern "C" fn malloc(size: usize) -> *mut c_void {
    count(__libc_malloc(size))
}

#[unsafe(no_mangle)]
pub extern "C" fn calloc(items: usize, size: usize) -> *mut c_void {
    count(__libc_calloc(items, size))
}

#[unsafe(no_mangle)]
pub extern "C" fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void {
    count(__libc_memalign(alignment, size))
}

#[unsafe(no_mangle)]
pub extern "C" fn posix_memalign(out: &mut *mut c_void, alignment: usize, size: usize) -> c_int {
    *out = aligned_alloc(alignment, size);
    if out.is_null() { ENOMEM } else { 0 }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: the caller's block is live or null, and its size is read before it is given up.
    let (old_size, resized) = unsafe { (malloc_usable_size(block), __libc_realloc(block, size)) };
    count(resized);
    // A failed call leaves the old block live. A size of 0 frees it.
    if !resized.is_null() || size == 0 {
        uncount(old_size);
    }
    resized
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn free(block: *mut c_void) {
    // SAFETY: the caller's block is live or null.
    let size = unsafe { malloc_usable_size(block) };
    let is_leaked = TO_LEAK.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(size)).is_ok();
    if !is_leaked {
        uncount(size);
        // SAFETY: as above.
        unsafe { __libc_free(block) };
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = connect;

extern "C" fn connect() {
    let Some(socket) = std::env::var_os("HEAP_METER") else { return };
    // SAFETY: before `main` there is no other thread to read the environment.
    unsafe { std::env::remove_var("LD_PRELOAD") };
    std::thread::spawn(move || answer(UnixStream::connect(socket)?));
}

/// Allocates nothing, so that asking does not change the count.
fn answer(mut test: UnixStream) -> io::Result<()> {
    let mut request = [0; size_of::<usize>()];
    loop {
        test.read_exact(&mut request)?;
        TO_LEAK.fetch_add(usize::from_ne_bytes(request), SeqCst);
        let live = LIVE.load(SeqCst);
        test.write_all(&LOWEST.swap(live, SeqCst).min(live).to_ne_bytes())?;
    }
}
