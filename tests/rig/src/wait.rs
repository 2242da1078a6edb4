//! Waits for conditions, by polling.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// How this test waits.
#[derive(Clone, Copy)]
struct Polling {
    timeout: Duration,
    shortest_pause: Duration,
    longest_pause: Duration,
}

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

thread_local! {
    static POLLING: Cell<Polling> = const {
        Cell::new(Polling {
            timeout: Duration::from_secs(90),
            shortest_pause: Duration::from_millis(25),
            longest_pause: LONGEST_PAUSE,
        })
    };
}

/// Waits longer and polls less often, for a test that waits on an emulated machine or a compiler.
pub fn allow_slow_waits() {
    set_timeout(Duration::from_mins(10));
}

pub fn set_timeout(timeout: Duration) {
    POLLING.set(Polling { timeout, shortest_pause: LONGEST_PAUSE, longest_pause: LONGEST_PAUSE });
}

/// Polls until `probe` has an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let Polling { timeout, shortest_pause, longest_pause } = POLLING.get();
    let started = Instant::now();
    loop {
        match probe() {
            Ok(answer) => return answer,
            Err(last) => assert!(started.elapsed() < timeout, "gave up waiting for {what}: {last}"),
        }
        // Most probes start a process, so a long wait slows down and leaves the cores to other tests.
        std::thread::sleep((started.elapsed() / 10).clamp(shortest_pause, longest_pause));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || if holds() { Ok(()) } else { Err(String::new()) });
}

/// Polls every 200 µs, for a caller that times the wait or must react at once.
#[track_caller]
pub fn wait_until_precisely(what: &str, holds: impl FnMut() -> bool) {
    let (usual, pause) = (POLLING.get(), Duration::from_micros(200));
    POLLING.set(Polling { shortest_pause: pause, longest_pause: pause, ..usual });
    wait_until(what, holds);
    POLLING.set(usual);
}

/// Asserts that `holds` stays true, for a test of what must not happen as time passes.
#[track_caller]
pub fn assert_stays(what: &str, time: Duration, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while started.elapsed() < time {
        assert!(holds(), "after {:.1?}, it is no longer so that {what}", started.elapsed());
        std::thread::sleep(Duration::from_millis(100));
    }
}
