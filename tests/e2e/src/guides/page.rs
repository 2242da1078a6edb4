//! Reads the commands out of a guide.
//!
//! An `sh` block is run once, and must succeed. In a `console` block, each line that starts with `$`
//! is run until it prints what the block shows below it. There, `...` stands for any text.

use rig::wait_for;

use super::playground::Playground;

/// The command that the test has run already, in its own way.
const START: &str = "tests/playground/start\n";

pub enum Step<'a> {
    Do { script: &'a str },
    Look { command: &'a str, shown: &'a str },
}

pub fn steps(page: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        if let Some(script) = block.strip_prefix("sh\n").filter(|script| *script != START) {
            steps.push(Step::Do { script });
        } else if let Some(session) = block.strip_prefix("console") {
            for part in session.split("\n$ ").skip(1) {
                let (command, shown) = part.split_once('\n').expect("a command with no output");
                steps.push(Step::Look { command, shown });
            }
        }
    }
    steps
}

impl Step<'_> {
    pub fn run_in(&self, playground: &Playground) {
        match self {
            Self::Do { script } => {
                let ended = playground.run(script);
                assert_eq!(ended.code, Some(0), "{script}{}{}", ended.stdout, ended.stderr);
            }
            Self::Look { command, shown } => {
                wait_for(&format!("`{command}` to print\n{shown}\nbut it printed"), || {
                    let printed = playground.run(&format!("{{ {command}\n}} 2>&1")).stdout;
                    if shows(&printed, shown) { Ok(()) } else { Err(format!("\n{printed}")) }
                });
            }
        }
    }
}

/// Whether `printed` is `shown`, apart from its spacing and from what `...` stands for.
fn shows(printed: &str, shown: &str) -> bool {
    let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (printed, parts) = (squeeze(printed), shown.split("...").map(squeeze).collect::<Vec<_>>());
    let [first, middle @ .., last] = parts.as_slice() else { return printed == parts[0] };
    let rest = middle.iter().fold(printed.strip_prefix(first.as_str()), |rest, part| {
        Some(rest?.split_once(part.as_str())?.1)
    });
    rest.is_some_and(|rest| rest.ends_with(last.as_str()))
}

#[test]
fn only_spacing_and_dots_may_differ_from_what_is_shown() {
    assert!(shows("a  b\nc\n", "a b c"));
    assert!(shows("a b c d", "a ... d"));
    assert!(shows("a b c d", "...\nb\n..."));
    assert!(!shows("a b c", "a b"));
    assert!(!shows("a b c", "... b"));
    assert!(!shows("a b c", "... c ... a ..."));
}
