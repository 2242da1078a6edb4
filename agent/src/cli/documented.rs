//! Gives each `agent` command in the manual to the real parser, and runs none.

use std::fs;
use std::path::Path;

use clap::Parser;
use clap::error::ErrorKind;

use super::grammar::Cli;

fn manual() -> String {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let entries = ["docs", "docs/install"].map(|it| fs::read_dir(top.join(it)).unwrap());
    let pages = entries.into_iter().flatten().map(|it| it.unwrap().path());
    let pages = pages.filter(|it| it.is_file()).chain([top.join("README.md")]);
    pages.map(|it| fs::read_to_string(it).unwrap()).collect()
}

/// `None` if the line is no command of ours.
fn parse(line: &str) -> Option<Result<Cli, clap::Error>> {
    let arguments = line.trim().trim_start_matches("sudo ").strip_prefix("agent ")?;
    let arguments = arguments.split(['[', '>', '#']).next()?.trim_end_matches("...");
    let filled = [("WHEN", "1h"), ("SHELL", "bash"), ("MODE", "apply"), ("2030", "2999")]
        .iter()
        .fold(format!("agent {arguments}"), |text, (name, value)| text.replace(name, value));
    let words = filled.split('"').enumerate().flat_map(|(at, part)| {
        if at % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
    });
    Some(Cli::try_parse_from(words))
}

/// How many of `lines` are commands of ours.
fn assert_parse<'a>(lines: impl Iterator<Item = &'a str>, excused: &[ErrorKind]) -> usize {
    let parsed = lines.flat_map(|it| it.split('|')).filter_map(|it| Some((it, parse(it)?)));
    let mut count = 0;
    for (line, result) in parsed {
        let error = result.err().filter(|it| !excused.contains(&it.kind()));
        assert_eq!(error.map(|it| it.to_string()), None, "{line}");
        count += 1;
    }
    count
}

#[test]
fn every_command_in_a_script_is_complete() {
    let manual = manual().replace("\\\n", "");
    let scripts = manual.split("```").skip(1).step_by(2).filter_map(|it| it.strip_prefix("sh\n"));
    assert!(assert_parse(scripts.flat_map(str::lines), &[]) > 10);
}

#[test]
fn every_command_in_the_text_is_valid_as_far_as_it_goes() {
    let manual = manual();
    let quoted = manual.split("```").step_by(2).flat_map(|it| it.split('`').skip(1).step_by(2));
    let excused = [
        ErrorKind::DisplayHelp,
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand,
        ErrorKind::MissingRequiredArgument,
    ];
    assert!(assert_parse(quoted, &excused) > 40);
}
