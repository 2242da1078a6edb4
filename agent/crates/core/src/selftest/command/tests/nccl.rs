//! The rules of the format `nccl`.

use crate::selftest::command::samples::{GPU_0, GPU_1, NCCL, OLD_NCCL, command, outcomes};

#[test]
fn the_limit_applies_to_the_largest_size_and_not_to_the_average() {
    let results = command("nccl").requiring(455.0).on_exit(0, NCCL);
    assert_eq!(outcomes(&results), "node passed");
    assert_eq!((results[0].value, results[0].unit.as_deref()), (Some(455.0), Some("GB/s")));

    let results = command("nccl").requiring(456.0).on_exit(0, NCCL);
    assert_eq!(outcomes(&results), "node failed");
    let expected = format!(
        "the bus bandwidth is 455.00 GB/s at 1073741824 bytes, below the required 456 GB/s, \
         among the GPUs {GPU_0}, {GPU_1}"
    );
    assert_eq!(results[0].message, expected);
}

#[test]
fn columns_are_found_by_their_heading() {
    let old = command("nccl").requiring(130.0).on_exit(0, OLD_NCCL);
    assert_eq!(old[0].value, Some(120.0));
    assert!(old[0].message.ends_with(GPU_1), "{old:?}");

    let wider = NCCL.replace("#wrong", "#wrong i_min").replace("       0", " 0 7.5");
    let results = command("nccl").on_exit(0, &wider);
    assert_eq!((outcomes(&results).as_str(), results[0].value), ("node passed", Some(455.0)));
}

#[test]
fn wrong_values_fail_in_a_row_or_in_the_footer() {
    let in_a_row = NCCL.replace("460.00       0", "460.00 1.2e+06");
    let cut_short = in_a_row.split("# Out").next().unwrap();
    for output in [&in_a_row, cut_short, &OLD_NCCL.replace("0 OK", "2 FAILED")] {
        let results = command("nccl").on_exit(1, output);
        assert_eq!(outcomes(&results), "node failed");
        assert!(results[0].message.starts_with("NCCL gave wrong values"));
    }
}

#[test]
fn a_run_on_one_gpu_names_it() {
    let output = NCCL.replace("#  Rank  0", "#").replace("0 OK", "1 FAILED");
    assert_eq!(outcomes(&command("nccl").on_exit(7, &output)), "gpu1 failed");
}

#[test]
fn the_programs_own_limit_counts() {
    let output = NCCL.replace("227.525", "227.525 FAILED");
    assert_eq!(outcomes(&command("nccl").on_exit(7, &output)), "node failed");
}

#[test]
fn a_failed_call_is_a_fault_only_if_cuda_blames_the_hardware() {
    for (line, expected) in [
        ("Test CUDA failure a.cu:1 'uncorrectable ECC error encountered'", "node failed"),
        ("Test CUDA failure a.cu:1 'out of memory'", "node unknown"),
        ("Test NCCL failure a.cu:1 'unhandled system error'", "node unknown"),
        ("Test timeout (60s) a.cu:1", "node unknown"),
    ] {
        let results = command("nccl").on_exit(0, &format!("{NCCL}gpu-07: {line}\n"));
        assert_eq!(outcomes(&results), expected);
        assert!(results[0].message.contains(line));
    }
}

#[test]
fn a_run_that_checked_nothing_is_unknown() {
    let unchecked = NCCL.replace("       0", " N/A");
    assert_eq!(outcomes(&command("nccl").on_exit(0, &unchecked)), "node unknown");
    assert_eq!(outcomes(&command("nccl").requiring(1.0).on_exit(0, &unchecked)), "node passed");
}

#[test]
fn a_bandwidth_that_is_absent_is_not_a_low_one() {
    for cell in ["nan", "0.00", "NCCL INFO\n"] {
        let output = NCCL.replace("450.00", cell).replace("460.00", cell);
        assert_eq!(outcomes(&command("nccl").requiring(1.0).on_exit(0, &output)), "node unknown");
    }
}
