//! The cells and tables that several `agent fleet` commands print.

use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::explain::progress::ProgressState;
use nodekeeper_core::planner::explain::slots::Row;

use crate::cli::render;
use crate::cli::terminal::{BAD, BUSY, Cell, DIM, GOOD, PLAIN, WARY, cell, header, plain, table};

pub fn state(state: ProgressState) -> Cell {
    let style = match state {
        ProgressState::Done => GOOD,
        ProgressState::InProgress => BUSY,
        ProgressState::Blocked => WARY,
        ProgressState::Failed | ProgressState::Lost => BAD,
        ProgressState::Ignored => DIM,
        ProgressState::Waiting => PLAIN,
    };
    cell(state, style)
}

pub fn slots(holders: &[Row], set_aside: &[Row], now: Moment) -> String {
    let cells = |row: &Row, slot: Cell| {
        vec![
            plain(row.node),
            slot,
            plain(row.rollout),
            plain(render::age(row.since.0, now.0)),
            state(row.state),
            plain(row.stage.unwrap_or_default()),
            plain(row.explanation.text()),
        ]
    };
    let mut rows = vec![header(&["NODE", "SLOT", "ROLLOUT", "AGE", "STATE", "STAGE", "REASON"])];
    rows.extend(holders.iter().map(|row| cells(row, plain(row.grant))));
    rows.extend(set_aside.iter().map(|row| cells(row, plain("-"))));
    table("", rows)
}
