//! Tunes the C library's allocator for a daemon that is mostly idle.

/// Makes all threads allocate from one arena. It must be called before a second thread starts.
///
/// By default glibc gives each thread an arena, which keeps the pages that it has once needed. That
/// speeds up busy threads, but ours only wait in reads. `MALLOC_ARENA_MAX` would do the same, but
/// every step would inherit it.
#[cfg_attr(target_env = "gnu", expect(unsafe_code))]
pub fn share_one_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes only integers, and no other thread is allocating.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}
