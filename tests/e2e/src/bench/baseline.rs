//! Prometheus' node exporter, reading the same ports and interfaces.

use std::net::TcpStream;

use rig::{Machine, Process, assert_mentions, free_port, http_at, wait_until};

pub const PROGRAM: &str = "prometheus-node-exporter";

pub struct Baseline {
    pub process: Process,
    address: String,
}

impl Baseline {
    pub fn start(machine: &Machine) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = machine.program(PROGRAM);
        command.args([
            "--collector.disable-defaults",
            "--collector.infiniband",
            "--collector.netclass",
        ]);
        command.arg("--path.sysfs").arg(machine.path("sys"));
        let process = Process::start(command.args(["--web.listen-address", &address]));
        wait_until("the node exporter", || TcpStream::connect(&address).is_ok());
        Self { process, address }
    }

    /// Checks the scrape too: an exporter that failed to read the ports would look cheaper than it
    /// is.
    pub fn scrape(&self) {
        let series = [
            r#"node_infiniband_state_id{device="mlx5_7",port="1"} 4"#,
            r#"node_network_up{device="ib7"} 1"#,
        ];
        assert_mentions(&http_at(&self.address, "GET /metrics"), &series);
    }
}
