//! Clients that connect and then say nothing, or too little.

use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::rig::{
    Machine, Process, address, assert_has, assert_mentions, built, descriptors, http,
    needs_programs, needs_root, package, status_figure, wait_until,
};

/// Opens 1,000 connections. Every second one sends the start of a request.
const CROWD: &str = r#"
    use IO::Socket;
    my ($to, $start) = @ARGV;
    $SIG{PIPE} = "IGNORE";
    for my $number (1 .. 1000) {
        my $client = $to =~ /:/ ? IO::Socket::INET->new($to) : IO::Socket::UNIX->new($to);
        $client or die "connection $number: $!";
        syswrite $client, $start if $number % 2;
        push @clients, $client;
    }
    syswrite STDOUT, "connected";
    sleep 300;
"#;

fn crowd(machine: &Machine, user: u32, to: &str, start: &str) -> Process {
    let mut crowd =
        Process::start(machine.program("perl").args(["-e", CROWD, to, start]).uid(user));
    wait_until("a crowd to connect", || {
        assert!(!crowd.has_ended());
        crowd.stdout() == "connected"
    });
    crowd
}

#[test]
fn a_thousand_stalled_clients_on_each_listener_keep_nobody_out() {
    if !(needs_root() && needs_programs(&["perl"])) {
        return;
    }
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    // The limit that systemd gives a service.
    let mut command = machine.program("sh");
    command.args(["-c", r#"ulimit -n 1024; exec "$0" run"#]).arg(built("agent"));
    let daemon = machine.await_daemon(Process::start(&mut command));
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    let mut unprivileged_status = machine.agent_as_nobody("status -o json");
    let before = status_figure(daemon.pid(), "RssAnon");

    let _crowds = [
        crowd(&machine, 65_534, &address(&daemon), "GET /metr"),
        crowd(&machine, 65_534, "agent.sock", "\"sta"),
        crowd(&machine, 0, "agent.sock", "\"sta"),
    ];
    // Clients are accepted in order, so by this answer the daemon has met them all.
    assert_has(&machine.status(), json!({"daemon": "running"}));
    let open = descriptors(daemon.pid()).len();
    let grown = status_figure(daemon.pid(), "RssAnon").saturating_sub(before);
    println!("3,000 stalled clients: {open} descriptors, heap +{grown} KiB");
    assert!(open < 256 && grown < 4096);

    Process::start(&mut unprivileged_status).finish().exited(0);
    assert_mentions(&http(&daemon, "GET /readyz"), &["200 OK"]);
    machine.apply(&[package("a", &["apply"], json!({}))]).exited(0);
}
