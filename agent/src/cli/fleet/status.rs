//! `agent fleet status`

use std::fmt::Write;
use std::path::Path;

use anstyle::Style;
use kube::Client;
use nodekeeper_cluster::commands::read::read_cached;
use nodekeeper_cluster::leases;
use nodekeeper_core::model::rollout_status::{Counts, Phase};
use nodekeeper_core::planner::explain::overview::attention::{self, Item};
use nodekeeper_core::planner::explain::overview::cause::Cause;
use nodekeeper_core::planner::explain::overview::commands::Commands;
use nodekeeper_core::planner::explain::overview::{CauseRow, Overview, Report, RolloutRow};
use nodekeeper_core::text::{count, join};
use unicode_width::UnicodeWidthStr;

use super::fit::{cut, wrap};
use super::picks::Filter;
use crate::cli::output::Output;
use crate::cli::terminal::{BAD, BOLD, BUSY, Cell, DIM, GOOD, PLAIN, WARY, cell, plain, table};

/// One line of a terminal of 24 is left for the prompt.
const LINES: usize = 23;
const COLUMNS: usize = 100;
const CAUSES_IN_A_ROW: usize = 8;
const ROLLOUTS_SHOWN: usize = 4;
const NAME_COLUMNS: usize = 24;
const BAR_WIDTH: u32 = 10;

/// Writes commands that reach the cluster which these flags chose.
pub fn commands(kubeconfig: Option<&Path>, context: Option<&str>) -> Commands {
    // The path is made absolute, since the command may be run in another folder.
    let kubeconfig = kubeconfig.map(|path| std::path::absolute(path).unwrap_or(path.into()));
    let kubeconfig = kubeconfig.map(|path| ["--kubeconfig".into(), path.display().to_string()]);
    let context = context.map(|name| ["--context".into(), name.to_owned()]);
    Commands { cluster_flags: kubeconfig.into_iter().chain(context).flatten().collect() }
}

pub async fn main(
    client: &Client,
    commands: &Commands,
    filter: &Filter,
    output: Output,
) -> anyhow::Result<()> {
    let picked = filter.pick(client).await?;
    let (objects, is_leaderless) = tokio::join!(read_cached(client), leases::is_leaderless(client));
    let objects = objects?;
    let mut overview = Overview::of(&objects.fleet, &objects.runs(), commands);
    if is_leaderless {
        overview.note_no_controller(commands);
    }
    output.print(&overview.report(&objects.fleet, |name, _| picked.has(name)), screen)
}

fn screen(report: &Report) -> String {
    let above = format!("{}\n{}\n", totals(report), rollouts(&report.rollouts));
    let lines_left = LINES.saturating_sub(above.lines().count());
    above + &needs_operator(&report.attention, lines_left)
}

fn totals(report: &Report) -> String {
    let nodes = count(report.totals.nodes, "node");
    let gpus = count(report.totals.gpus.try_into().unwrap_or(usize::MAX), "GPU");
    let mut text = cell(format!("{nodes}, {gpus}"), BOLD).to_string();
    if report.bare_metal_nodes > 0 {
        let in_kubernetes = report.totals.nodes - report.bare_metal_nodes;
        let _ = write!(
            text,
            " ({in_kubernetes} in Kubernetes, {} bare metal)",
            report.bare_metal_nodes
        );
    }
    text.push('\n');
    let present: Vec<_> = report.causes.iter().filter(|row| row.totals.nodes > 0).collect();
    for causes in present.chunks(CAUSES_IN_A_ROW) {
        let line = |title: &str, value: fn(&CauseRow) -> Cell| {
            [cell(title, DIM)].into_iter().chain(causes.iter().map(|row| value(row))).collect()
        };
        let lines = [
            line("", |row| cell(row.cause, cause_style(row.cause))),
            line("nodes", |row| plain(row.totals.nodes)),
            line("GPUs", |row| plain(row.totals.gpus)),
        ];
        text += &table("  ", lines);
    }
    text
}

fn cause_style(cause: Cause) -> Style {
    match cause {
        Cause::Ready => GOOD,
        Cause::Maintenance => BUSY,
        Cause::Failed | Cause::Lost | Cause::Hardware | Cause::Down => BAD,
        Cause::Quarantined | Cause::Cordoned | Cause::Silent | Cause::Unknown => WARY,
        Cause::NoAgent => DIM,
    }
}

fn rollouts(rows: &[RolloutRow]) -> String {
    if rows.is_empty() {
        return "There is no Rollout.\n".to_owned();
    }
    let (shown, left_out) = rows.split_at(rows.len().min(ROLLOUTS_SHOWN));
    let mut text = cell("Rollouts", BOLD).to_string();
    if !left_out.is_empty() {
        let complete = left_out.iter().filter(|row| row.rollout.phase == Phase::Complete).count();
        let _ = write!(text, " ({} more not shown, {complete} of them complete)", left_out.len());
    }
    let lines = shown.iter().map(|RolloutRow { rollout, counts }| {
        let filled = (counts.done * BAR_WIDTH).checked_div(counts.not_ignored()).unwrap_or(0);
        vec![
            plain(cut(&rollout.name, NAME_COLUMNS)),
            cell(rollout.phase, phase_style(rollout.phase)),
            plain(format!("[{:-<1$}]", "#".repeat(filled as usize), BAR_WIDTH as usize)),
            plain(format!("{}/{}", counts.done, counts.not_ignored())),
            plain(rollout.cost().unwrap_or_default()),
        ]
    });
    let before = table("  ", lines);
    let used = before.lines().map(visible_width).max().unwrap_or(0) + 2;
    text.push('\n');
    for (line, row) in before.lines().zip(shown) {
        let detail = plain(cut(&rollout_detail(row), COLUMNS.saturating_sub(used)));
        let line = format!("{line}{}{detail}", " ".repeat(used - visible_width(line)));
        let _ = writeln!(text, "{}", line.trim_end());
    }
    text
}

fn visible_width(styled: &str) -> usize {
    anstream::adapter::strip_str(styled).map(UnicodeWidthStr::width).sum()
}

fn phase_style(phase: Phase) -> Style {
    match phase {
        Phase::Complete => GOOD,
        Phase::InProgress => BUSY,
        Phase::Halted => BAD,
        Phase::Paused | Phase::Blocked => WARY,
        Phase::Waiting => PLAIN,
    }
}

/// The nodes that are neither done nor queued, and what the queue waits for.
fn rollout_detail(RolloutRow { rollout, counts }: &RolloutRow) -> String {
    let Counts { failed, lost, in_progress, blocked, .. } = *counts;
    let parts =
        [(failed, "failed"), (lost, "lost"), (in_progress, "in progress"), (blocked, "blocked")];
    let parts = parts.iter().filter(|(nodes, _)| *nodes > 0);
    let parts = parts.map(|(nodes, state)| format!("{nodes} {state}"));
    if counts.selected == 0 {
        return "it selects no node".to_owned();
    }
    // A node that has failed or is lost has its reason further down.
    let reason = rollout.waiting_for.clone().filter(|_| failed + lost == 0);
    join(parts.chain(reason), ", ")
}

fn needs_operator(items: &[&Item], lines: usize) -> String {
    if items.is_empty() {
        return "Nothing needs an operator.\n".to_owned();
    }
    // Each item takes two lines, between the heading and the line for the rest.
    let (shown, left_out) = attention::shortlist(items, lines.saturating_sub(2) / 2);
    let mut text = format!("{} ({})\n", cell("Needs an operator", BOLD), items.len());
    let indent = shown.iter().map(|item| item.kind.to_string().len()).max().unwrap_or(0);
    // With few items, the lines to spare go to their messages.
    let message_lines = (lines.saturating_sub(2) / items.len()).saturating_sub(1).max(1);
    for item in shown {
        let node = item.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
        let mut kind = Some(item.kind.to_string());
        for line in wrap(&(node + &item.message), COLUMNS - indent - 4, message_lines) {
            let kind = cell(kind.take().unwrap_or_default(), BAD).padded(indent);
            let _ = writeln!(text, "  {kind}  {line}");
        }
        // A command is never cut, since it would no longer work.
        let _ = writeln!(text, "  {:indent$}  {}", "", cell(&item.command, BUSY));
    }
    if !left_out.is_empty() {
        const HINT: &str = "; -o json lists all";
        let rest = join(left_out.iter().map(|(kind, items)| format!("{items} {kind}")), ", ");
        let rest = cut(&format!("  and {rest}"), COLUMNS - HINT.len());
        let _ = writeln!(text, "{}", cell(rest + HINT, DIM));
    }
    text
}
