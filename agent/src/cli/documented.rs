//! Tests that each `agent` command in the docs parses. None of them is run.

use std::fs;
use std::path::Path;

use clap::Parser;
use clap::error::ErrorKind;

use super::grammar::Cli;

/// The README and every page under `docs/`, as one text.
fn manual() -> String {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    text_under(&repository.join("README.md")) + &text_under(&repository.join("docs"))
}

fn text_under(path: &Path) -> String {
    if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| text_under(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "md") {
        fs::read_to_string(path).unwrap()
    } else {
        String::new()
    }
}

/// `None` if `line` is not an `agent` command.
fn parse(line: &str) -> Option<Result<Cli, clap::Error>> {
    let arguments = line.trim().trim_start_matches("sudo ").strip_prefix("agent ")?;
    let arguments = arguments.split(['>', '#']).next()?.split(" [").next()?.trim_end_matches("...");
    let mut command = format!("agent {arguments}");
    for (placeholder, value) in [
        ("NODE...", "NODE"),
        ("WHEN", "1h"),
        ("SHELL", "bash"),
        ("MODE", "apply"),
        ("GPU", "0000:1b:00.0"),
        ("2030", "2999"),
    ] {
        command = command.replace(placeholder, value);
    }
    let words = command.split(['"', '\'']).enumerate().flat_map(|(index, part)| {
        let is_quoted = index % 2 == 1;
        if is_quoted { vec![part] } else { part.split_whitespace().collect() }
    });
    Some(Cli::try_parse_from(words))
}

/// Asserts that each `agent` command in `lines` parses, and returns how many there were.
fn assert_parse<'a>(lines: impl Iterator<Item = &'a str>, allowed: &[ErrorKind]) -> usize {
    let mut count = 0;
    for command in lines.flat_map(|line| line.split('|')) {
        let Some(result) = parse(command) else { continue };
        if let Err(error) = result {
            assert!(allowed.contains(&error.kind()), "{command}: {error}");
        }
        count += 1;
    }
    count
}

#[test]
fn every_command_in_a_script_is_complete() {
    let manual = manual().replace("\\\n", "");
    let scripts =
        manual.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n"));
    assert!(assert_parse(scripts.flat_map(str::lines), &[]) > 10);
}

#[test]
fn every_command_in_the_text_is_valid_as_far_as_it_goes() {
    let manual = manual();
    let quoted =
        manual.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
    let allowed = [
        ErrorKind::DisplayHelp,
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand,
        ErrorKind::MissingRequiredArgument,
    ];
    assert!(assert_parse(quoted, &allowed) > 40);
}
