//! Reads one value from apt's configuration. Pure.

/// The last value that `text` gives `key`, whether as `A::B "x";` or as `A { B "x"; };`.
pub fn value<'a>(mut text: &'a str, key: &str) -> Option<&'a str> {
    let past = |text: &'a str, end: &str| text.split_once(end).unwrap_or((text, ""));
    let (mut scopes, mut name, mut found) = (Vec::new(), "", None);
    loop {
        text = text.trim_start();
        let mut rest = text.chars();
        let Some(first) = rest.next() else { return found };
        text = match first {
            _ if text.starts_with("/*") => past(text, "*/").1,
            _ if first == '#' || text.starts_with("//") => past(text, "\n").1,
            '{' | '}' | ';' => {
                match first {
                    '{' => scopes.push(name),
                    '}' => drop(scopes.pop()),
                    _ => {}
                }
                name = "";
                rest.as_str()
            }
            _ => {
                let (word, after) = if first == '"' {
                    past(rest.as_str(), "\"")
                } else {
                    let ends = |c: char| c.is_whitespace() || "{};\"".contains(c);
                    text.split_at(text.find(ends).unwrap_or(text.len()))
                };
                if name.is_empty() {
                    name = word;
                } else if [&scopes[..], &[name]].concat().join("::").eq_ignore_ascii_case(key) {
                    found = Some(word);
                }
                after
            }
        };
    }
}

#[test]
fn the_last_value_outside_a_comment_counts() {
    let cases = [
        (r#"A::B "1"; a::b "2";"#, Some("2")),
        (r#"A { L { "x"; "y"; }; B true; }; B "no";"#, Some("true")),
        (r#"U "file://x/*"; A::B "1"; // A::B "2";"#, Some("1")),
        ("//A::B \"1\";\n# A::B \"1\";\n/* A::B\n\"1\"; */ A::B-C \"1\";", None),
        ("}} é { \"open", None),
    ];
    for (text, expected) in cases {
        assert_eq!(value(text, "A::B"), expected, "{text}");
    }
}
