//! Reads one value from apt's configuration. Pure.

/// The last value that `text` gives `key`, whether as `A::B "x";` or as `A { B "x"; };`.
pub fn value<'a>(mut text: &'a str, key: &str) -> Option<&'a str> {
    // The names of the open `{` blocks, outermost first.
    let mut scopes = Vec::new();
    // The first word of the current statement. Any later word is its value.
    let mut name = "";
    let mut found = None;
    while let Some((token, rest)) = next_token(text) {
        text = rest;
        match token {
            Token::Comment => {}
            Token::Open => scopes.push(std::mem::take(&mut name)),
            Token::Close => {
                scopes.pop();
                name = "";
            }
            Token::Semicolon => name = "",
            Token::Word(word) if name.is_empty() => name = word,
            Token::Word(word) => {
                if [&scopes[..], &[name]].concat().join("::").eq_ignore_ascii_case(key) {
                    found = Some(word);
                }
            }
        }
    }
    found
}

enum Token<'a> {
    Comment,
    Open,
    Close,
    Semicolon,
    /// Bare, or without its quotes.
    Word(&'a str),
}

/// The first token of `text`, and the text after it. An unclosed quote or comment runs to the end.
fn next_token(text: &str) -> Option<(Token<'_>, &str)> {
    let text = text.trim_start();
    let mut chars = text.chars();
    let first = chars.next()?;
    let rest = chars.as_str();
    let after = |end| text.split_once(end).map_or("", |(_, after)| after);
    Some(match first {
        '{' => (Token::Open, rest),
        '}' => (Token::Close, rest),
        ';' => (Token::Semicolon, rest),
        '#' => (Token::Comment, after("\n")),
        '/' if rest.starts_with('/') => (Token::Comment, after("\n")),
        '/' if rest.starts_with('*') => (Token::Comment, after("*/")),
        '"' => {
            let (word, rest) = rest.split_once('"').unwrap_or((rest, ""));
            (Token::Word(word), rest)
        }
        _ => {
            let ends_word = |c: char| c.is_whitespace() || "{};\"".contains(c);
            let (word, rest) = text.split_at(text.find(ends_word).unwrap_or(text.len()));
            (Token::Word(word), rest)
        }
    })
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
