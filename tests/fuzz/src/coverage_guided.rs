//! Runs libFuzzer inside a unit test, so that a fuzz test can reach private code and keep its set-up.
//!
//! `tests/fuzz/campaign` sets `FUZZ_DIR`, which holds the corpus and any input that failed, and
//! `FUZZ_FLAGS`, which are passed to libFuzzer.

#![allow(unsafe_code, reason = "libFuzzer has only a C interface")]
#![allow(clippy::expect_used, reason = "a campaign that cannot start must fail")]

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::path::PathBuf;
use std::{env, fs, mem, ptr};

type Check<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

thread_local! {
    /// libFuzzer passes no context to its callback, so the running test is kept here.
    static CHECK: RefCell<Option<Check<'static>>> = const { RefCell::new(None) };
}

// This defines `LLVMFuzzerTestOneInput`, and makes a panic save its input.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    CHECK.with_borrow_mut(|check| check.as_mut().expect("no test is running")(input));
});

unsafe extern "C" {
    fn LLVMFuzzerTestOneInput(data: *const u8, size: usize) -> c_int;
    fn LLVMFuzzerRunDriver(
        argc: *mut c_int,
        argv: *mut *mut *const c_char,
        callback: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// libFuzzer ends the process when it is done, so a process runs one test.
pub fn run(examples: &[&str], words: &[&str], mut check: impl FnMut(&[u8]) -> bool) {
    let arguments: Vec<_> = prepare_arguments(examples, words)
        .into_iter()
        .map(|argument| CString::new(argument).expect("an argument has a NUL"))
        .collect();
    let mut pointers: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).collect();
    let mut argc = c_int::try_from(pointers.len()).expect("too many arguments");
    pointers.push(ptr::null());

    // SAFETY: the reference is used only while the driver runs, and is removed before `check` is dropped.
    CHECK.set(Some(unsafe { mem::transmute::<Check<'_>, Check<'static>>(&mut check) }));
    // SAFETY: `argv` is `argc` C strings and a null pointer, and they all outlive the call.
    let code = unsafe {
        LLVMFuzzerRunDriver(&raw mut argc, &mut pointers.as_mut_ptr(), LLVMFuzzerTestOneInput)
    };
    CHECK.set(None);
    assert_eq!(code, 0, "libFuzzer failed");
}

/// Writes the examples into the corpus and the words into a dictionary, and returns libFuzzer's
/// command line.
fn prepare_arguments(examples: &[&str], words: &[&str]) -> Vec<String> {
    let dir = PathBuf::from(env::var_os("FUZZ_DIR").expect("run tests/fuzz/campaign"));
    let corpus = dir.join("corpus");
    fs::create_dir_all(&corpus).expect("cannot create the corpus");
    for (number, example) in examples.iter().enumerate() {
        fs::write(corpus.join(format!("example-{number}")), example)
            .expect("cannot write an example");
    }
    let dictionary = dir.join("dictionary");
    let entries: String = words.iter().map(|word| dictionary_entry(word)).collect();
    fs::write(&dictionary, entries).expect("cannot write the dictionary");

    let mut arguments = vec![
        "fuzz".to_owned(),
        format!("-dict={}", dictionary.display()),
        format!("-artifact_prefix={}/", dir.display()),
        corpus.display().to_string(),
    ];
    let flags = env::var("FUZZ_FLAGS").unwrap_or_default();
    arguments.extend(flags.split_whitespace().map(String::from));
    arguments
}

fn dictionary_entry(word: &str) -> String {
    let escaped: Vec<_> = word.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
    format!("\"{}\"\n", escaped.concat())
}
