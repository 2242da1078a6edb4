//! Clients that connect and then send nothing, or only part of a request.

use std::os::unix::process::CommandExt;

use rig::{
    Machine, Process, address, assert_has, assert_mentions, built, descriptors, http,
    needs_programs, needs_root, package, status_figure, wait_until,
};
use serde_json::json;

/// A Perl script that opens 1,000 connections. Every second one sends the start of a request.
const STALLED_CLIENTS: &str = r#"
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

fn connect_clients(machine: &Machine, user: u32, to: &str, start: &str) -> Process {
    let mut clients =
        Process::start(machine.program("perl").args(["-e", STALLED_CLIENTS, to, start]).uid(user));
    wait_until("the clients to connect", || {
        assert!(!clients.has_ended());
        clients.stdout() == "connected"
    });
    clients
}

#[test]
fn a_thousand_stalled_clients_on_each_listener_block_no_other_client() {
    if !(needs_root() && needs_programs(&["perl"])) {
        return;
    }
    let machine = Machine::with_gpus(1);
    machine.configure(json!({"listen": "127.0.0.1:0"}));
    // 1,024 descriptors is the limit that systemd gives a service.
    let mut command = machine.program("sh");
    command.args(["-c", r#"ulimit -n 1024; exec "$0" run"#]).arg(built("agent"));
    let daemon = machine.await_daemon(Process::start(&mut command));
    machine.await_status(json!({"health": {"verdict": "ready"}}));
    let mut unprivileged_status = machine.agent_as_nobody("status -o json");
    let before = status_figure(daemon.pid(), "RssAnon");

    let _clients = [
        connect_clients(&machine, rig::NOBODY, &address(&daemon), "GET /metr"),
        connect_clients(&machine, rig::NOBODY, "agent.sock", "\"sta"),
        connect_clients(&machine, 0, "agent.sock", "\"sta"),
    ];
    // Clients are accepted in order, so once this one is answered the daemon has accepted them all.
    assert_has(&machine.status(), json!({"daemon": "running"}));
    let open = descriptors(daemon.pid()).len();
    let grown = status_figure(daemon.pid(), "RssAnon").saturating_sub(before);
    println!("3,000 stalled clients: {open} descriptors, heap +{grown} KiB");
    assert!(open < 256 && grown < 4096);

    Process::start(&mut unprivileged_status).finish().exited(0);
    assert_mentions(&http(&daemon, "GET /readyz"), &["200 OK"]);
    machine.apply(&[package("a", &["apply"], json!({}))]).exited(0);
}
