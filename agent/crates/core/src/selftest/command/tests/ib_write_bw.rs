//! The rules of the format `ib_write_bw`.

use crate::selftest::command::Finished;
use crate::selftest::command::samples::{IB_WRITE_BW, command, exited, outcomes};

#[test]
fn the_average_is_compared_with_the_limit() {
    let judge = |limit| command("ib_write_bw").requiring(limit).on_exit(0, IB_WRITE_BW);
    assert_eq!(outcomes(&judge(390.5)), "mlx5_3 passed");
    let results = judge(391.0);
    assert_eq!(outcomes(&results), "mlx5_3 failed");
    assert_eq!(results[0].message, "RDMA writes average 390.50 Gb/s, below the required 391 Gb/s");
    assert_eq!((results[0].value, results[0].unit.as_deref()), (Some(390.5), Some("Gb/s")));
}

#[test]
fn mebibytes_are_converted_and_another_unit_is_unknown() {
    let judge = |unit| {
        let output = IB_WRITE_BW.replace("Gb/sec", unit).replace("390.50", "10000.00");
        command("ib_write_bw").requiring(90.0).on_exit(0, &output)
    };
    for unit in ["MiB/sec", "MB/sec"] {
        assert_eq!(
            judge(unit)[0].message,
            "RDMA writes average 83.89 Gb/s, below the required 90 Gb/s"
        );
    }
    assert_eq!(outcomes(&judge("kB/sec")), "mlx5_3 unknown");
}

#[test]
fn the_last_row_of_a_table_counts() {
    let output = IB_WRITE_BW.replace(" 8388608", " 2 5000 0.10 0.09 5.6\n 8388608");
    assert_eq!(command("ib_write_bw").on_exit(0, &output)[0].value, Some(390.5));
}

#[test]
fn each_device_of_a_script_has_its_own_result() {
    let slow = IB_WRITE_BW.replace("mlx5_3", "mlx5_4").replace("390.50", "95.00");
    let unfinished = IB_WRITE_BW.split("#bytes").next().unwrap().replace("mlx5_3", "mlx5_5");
    let output = [IB_WRITE_BW, &slow, &unfinished, IB_WRITE_BW].concat();
    let results = command("ib_write_bw").requiring(380.0).on_exit(0, &output);
    assert_eq!(outcomes(&results), "mlx5_3 passed, mlx5_4 failed, mlx5_5 unknown");
}

#[test]
fn the_arguments_name_a_port_that_the_output_does_not() {
    let cases: [(&[&str], _); 5] = [
        (&["ib_write_bw", "-d", "mlx5_1"], "mlx5_1"),
        (&["ib_write_bw", "--ib-dev=mlx4_0", "-i2"], "mlx4_0/2"),
        (&["sh", "-c", "ib_write_bw -d mlx5_1 & ib_write_bw localhost -d 'mlx5_1';"], "mlx5_1"),
        (&["sh", "-c", "ib_write_bw -d mlx5_1 & ib_write_bw -d mlx5_2 localhost"], "node"),
        (&["sh", "-c", "ib_write_bw -d $card"], "node"),
    ];
    for (words, device) in cases {
        let results = command("ib_write_bw").running(words).on_exit(1, "");
        assert_eq!(outcomes(&results), format!("{device} unknown"));
    }
}

#[test]
fn a_failed_write_or_a_port_that_is_down_fails_and_a_set_up_error_does_not() {
    let started = IB_WRITE_BW.split(" 8388608").next().unwrap();
    for (stdout, stderr, expected) in [
        (started, " Failed status 12: wr_id 0 syndrom 0x81", "mlx5_3 failed"),
        ("", " Port number 1 state is Down", "mlx5_0 failed"),
        ("", " Port number 1 state is Init", "mlx5_0 unknown"),
        ("", "Couldn't connect to localhost:18515", "mlx5_0 unknown"),
    ] {
        let command = command("ib_write_bw").running(&["loopback", "-d", "mlx5_0"]);
        let results = command.judge(&Finished { stderr, ..exited(1, stdout) }, &[]);
        assert_eq!(outcomes(&results), expected);
        assert!(results[0].message.contains(stderr.trim()));
    }
}
