//! The benchmark's results, each beside its target.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Target {
    Under(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Table(Vec<[String; 5]>);

impl Table {
    pub fn add(&mut self, measure: &str, (value, unit): (f64, &str), target: Target, notes: &str) {
        let (words, limit, holds) = match target {
            Target::Under(limit) => ("under", limit, value < limit),
            Target::AtMost(limit) => ("at most", limit, value <= limit),
        };
        let shown = |number: f64| {
            let digits = if number < 1.0 { format!("{number:.3}") } else { format!("{number:.1}") };
            format!("{} {unit}", digits.trim_end_matches('0').trim_end_matches('.'))
        };
        let verdict = if holds { "yes".into() } else { format!("NO, by {}", shown(value - limit)) };
        let target = format!("{words} {}", shown(limit));
        self.0.push([measure.into(), shown(value), target, verdict, notes.into()]);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = ["Measure", "Measured", "Target", "Holds", "Notes"].map(String::from);
        let rows = || [&head].into_iter().chain(&self.0);
        for row in rows() {
            let width = |column: usize| rows().map(|row| row[column].len()).max().unwrap();
            let cells = row.iter().enumerate().map(|(at, cell)| format!("{cell:0$}", width(at)));
            writeln!(f, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

/// The percentile by nearest rank, in milliseconds.
pub fn percentile(times: &[Duration], percent: usize) -> f64 {
    let mut times = times.to_vec();
    times.sort_unstable();
    times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
}

pub fn float(count: impl TryInto<u32, Error: fmt::Debug>) -> f64 {
    count.try_into().unwrap().into()
}

#[test]
fn a_row_says_by_how_much_it_misses() {
    let times: Vec<_> = (1..=200).rev().map(Duration::from_millis).collect();
    let mut table = Table::default();
    table.add("median", (percentile(&times, 50), "ms"), Target::AtMost(100.0), "");
    table.add("99th", (percentile(&times, 99), "ms"), Target::Under(100.0), "");
    let verdicts = table.0.iter().map(|row| &row[3]);
    assert!(verdicts.eq(["yes", "NO, by 98 ms"]), "{table}");
}
