//! The rules of the format `dcgm`.

use serde_json::{Value, json};

use crate::selftest::command::samples::{
    command, dcgm_3, dcgm_4, exited, failure, good_dcgm_3, good_dcgm_4, gpus, outcomes,
};
use crate::selftest::result::TestResult;

fn judge(code: i32, report: &Value) -> Vec<TestResult> {
    command("dcgm").on_exit(code, &report.to_string())
}

fn memory_test(report: &mut Value) -> &mut Value {
    &mut report["DCGM Diagnostic"]["test_categories"][1]["tests"][0]
}

#[test]
fn a_failure_names_its_gpu_and_leaves_the_others_passed() {
    let results = judge(205, &dcgm_4(&failure(58, 2, "a mismatch")));
    assert_eq!(outcomes(&results), "gpu0 passed, gpu1 failed");
    assert_eq!(results[0].message, "GPU 0 passed DCGM's tests (memory, software)");
    assert_eq!(results[1].message, "DCGM's memory test failed on GPU 1: error 58: a mismatch");
}

#[test]
fn the_error_id_tells_a_fault_from_a_test_that_could_not_run() {
    for (id, severity, message, is_fault) in [
        (80, 6, "a row remap failed", true),
        (25, 6, "other processes are running", false),
        (46, 5, "the link is narrow", true),
        (29, 5, "persistence mode is off", false),
        (30, 4, "the bandwidth is low", true),
        (56, 4, "no memory is free", false),
        (51, 1, "cuInit: system not yet initialized", false),
        (51, 1, "cuMemcpy: uncorrectable ECC error encountered", true),
        (900, 2, "an error of a later version", true),
        (901, 4, "an error of a later version", false),
    ] {
        let expected =
            if is_fault { "gpu0 passed, gpu1 failed" } else { "gpu0 unknown, gpu1 unknown" };
        assert_eq!(
            outcomes(&judge(226, &dcgm_4(&failure(id, severity, message)))),
            expected,
            "{id}"
        );
    }
}

#[test]
fn an_error_with_no_entity_is_about_the_node_and_explains_a_bare_failure() {
    let mut report = good_dcgm_4();
    memory_test(&mut report)["test_summary"] = failure(15, 2, "a switch failed");
    assert_eq!(outcomes(&judge(205, &report)), "node failed, gpu0 passed, gpu1 passed");

    let mut report = dcgm_4(&json!({"status": "Fail"}));
    assert_eq!(outcomes(&judge(226, &report)), "gpu0 passed, gpu1 failed");
    memory_test(&mut report)["test_summary"] = failure(22, 4, "a library is missing");
    assert_eq!(outcomes(&judge(226, &report)), "node unknown, gpu0 unknown, gpu1 unknown");
}

#[test]
fn a_cpu_is_not_taken_for_the_gpu_with_its_id() {
    let mut report = dcgm_4(&failure(95, 2, "the CPU failed"));
    memory_test(&mut report)["results"][1]["entity_group"] = json!("CPU");
    assert_eq!(outcomes(&judge(205, &report)), "node failed, gpu0 passed, gpu1 unknown");
}

#[test]
fn a_gpu_whose_tests_were_skipped_or_have_a_new_status_is_unknown() {
    for status in ["Skip", "Not Run", "Maybe"] {
        let results = judge(0, &dcgm_4(&json!({"status": status})));
        assert_eq!(outcomes(&results), "gpu0 passed, gpu1 unknown");
    }
    for report in [good_dcgm_3(), good_dcgm_4()] {
        let results = command("dcgm").on_exit(0, &report.to_string().replace("Pass", "Skip"));
        assert_eq!(outcomes(&results), "node unknown, gpu0 unknown, gpu1 unknown");
    }
}

#[test]
fn a_warning_passes_unless_dcgm_would_isolate_the_gpu() {
    for (id, severity, expected) in [(10, 1, "passed"), (4, 2, "failed")] {
        let mut warning = failure(id, severity, "take care");
        warning["status"] = json!("Warn");
        let results = judge(0, &dcgm_4(&warning));
        assert_eq!(outcomes(&results), format!("gpu0 passed, gpu1 {expected}"));
        assert!(results[1].message.ends_with("take care"));
    }
}

#[test]
fn each_form_of_3_x_is_read() {
    let pass = json!({"status": "Pass"});
    let memory = |second: Value| json!([{"gpu_id": "0", "status": "Pass"}, null, second]);
    let old = |text: &str| memory(json!({"gpu_ids": "1", "status": "Fail", "warnings": text}));
    let new = memory(json!({"gpu_id": "1", "status": "Fail", "info": "text",
        "warnings": [null, {"warning": "a mismatch", "error_id": 58, "error_severity": 2}]}));
    for (results, expected) in [
        (new, "gpu0 passed, gpu1 failed"),
        (old("a mismatch"), "gpu0 passed, gpu1 failed"),
        (old("Error using CUDA API cuCtxCreate"), "gpu0 unknown, gpu1 unknown"),
    ] {
        assert_eq!(outcomes(&judge(226, &dcgm_3("Denylist", &pass, &results))), expected);
    }
}

#[test]
fn deployment_tests_of_3_x_fail_only_for_hardware() {
    let with_id = |gpu: i32, id: u32| json!({"status": "Fail", "gpu_id": gpu, "warnings": [{"warnings": "text", "error_id": id}]});
    let bare = json!({"status": "Fail", "warnings": "text"});
    for (code, test, result, expected) in [
        (226, "Page Retirement/Row Remap", with_id(1, 80), "gpu1 failed"),
        (226, "Persistence Mode", with_id(1, 29), "gpu1 unknown"),
        (226, "Environment Variables", with_id(-1, 28), "node unknown"),
        (226, "Inforom", bare.clone(), "node failed"),
        (226, "Persistence Mode", bare, "node unknown"),
        (0, "Denylist", json!({"status": "Pass"}), "node passed"),
    ] {
        let results = judge(code, &dcgm_3(test, &result, &json!([])));
        assert_eq!(outcomes(&results), expected, "{test}");
        assert!(code == 0 || results[0].message.contains(": text"), "{results:?}");
    }
}

#[test]
fn gpus_are_matched_by_serial_and_by_index_only_if_nothing_contradicts_it() {
    let cases = [
        // The serials in the report, those on the node, and where DCGM's GPU 1 is.
        ([Some("B"), Some("A")], [Some("A"), Some("B")], "gpu0"),
        ([Some("A"), Some("A")], [Some("A"), Some("A")], "gpu1"),
        ([None, None], [Some("A"), Some("B")], "gpu1"),
        ([Some("A"), Some("B")], [None, None], "gpu1"),
        ([Some("B"), None], [Some("A"), Some("B")], "node"),
        ([Some("X"), Some("A")], [Some("A"), Some("A")], "node"),
        ([Some("A"), Some("X")], [Some("A"), Some("B")], "node"),
    ];
    for (reported, known, expected) in cases {
        let (mut report, mut gpus) = (dcgm_4(&failure(58, 2, "a mismatch")), gpus());
        for index in 0..2 {
            report["entity_groups"][0]["entities"][index]["serial_num"] = json!(reported[index]);
            gpus[index].serial = known[index].map(String::from);
        }
        let results = outcomes(&command("dcgm").judge(&exited(205, &report.to_string()), &gpus));
        assert!(results.contains(&format!("{expected} failed")), "{reported:?}: {results}");
        assert_eq!(results.matches("failed").count(), 1);
    }
}

#[test]
fn a_gpu_that_the_report_lacks_is_unknown_unless_the_command_selects_gpus() {
    let memory = json!([{"gpu_id": "0", "status": "Pass"}]);
    let report = dcgm_3("Denylist", &json!({"status": "Pass"}), &memory);
    assert_eq!(outcomes(&judge(0, &report)), "gpu0 passed, gpu1 unknown");
    let selecting = command("dcgm").running(&["dcgmi", "diag", "-i", "0", "-j"]);
    assert_eq!(outcomes(&selecting.on_exit(0, &report.to_string())), "gpu0 passed");
}

#[test]
fn a_run_that_could_not_happen_is_a_fault_only_if_a_gpu_is_lost() {
    for root in ["DCGM Diagnostic", "DCGM GPU Diagnostic"] {
        let report = json!({root: {"runtime_error": "the reason"}});
        for (code, expected) in [(217, "node unknown"), (0, "node unknown"), (238, "node failed")] {
            let results = judge(code, &report);
            assert_eq!(outcomes(&results), expected);
            assert_eq!(results[0].message, "DCGM could not run: the reason");
        }
    }
}

#[test]
fn every_iteration_counts() {
    let failed = json!({"iterations": [good_dcgm_4(), dcgm_4(&failure(58, 2, "a mismatch"))]});
    assert_eq!(outcomes(&judge(205, &failed)), "gpu0 passed, gpu1 failed");

    let error = json!({"DCGM Diagnostic": {"runtime_error": "stopped"}});
    let stdout = format!("a banner\n{error}\n{}\n", json!({"iterations": [good_dcgm_4(), null]}));
    assert_eq!(
        outcomes(&command("dcgm").on_exit(0, &stdout)),
        "node unknown, gpu0 passed, gpu1 passed"
    );
}
