//! What Tab offers. Names are asked of the session each time, so they are current and the user's
//! own.

use std::collections::BTreeSet;

use rustyline::completion::FilenameCompleter;
use tarn_engine::{Name, Session};

use super::help;
use super::words::{Class, keywords, pieces};
use crate::output::cells;

/// Where the word at `cursor` starts, and all that could take its place.
pub fn candidates(session: &Session, input: &str, cursor: usize) -> (usize, Vec<String>) {
    let before = pieces(&input[..cursor]);
    let (class, start) = match before.last() {
        Some((Class::Text, text)) if text.len() == 1 || !input[..cursor].ends_with('\'') => {
            (Class::Text, text.start + 1)
        }
        Some((Class::Keyword | Class::Name, word)) => (Class::Name, word.start),
        _ => (Class::Name, cursor),
    };
    let (typed, earlier) = (
        &input[start..cursor],
        input[..start]
            .trim_end_matches(['\'', ' ', '\n'])
            .to_uppercase(),
    );
    let follows = |words: &[&str]| words.iter().any(|word| earlier.ends_with(word));
    let qualifier = typed.rfind('.').map_or("", |dot| &typed[..=dot]);
    let scope = qualifier
        .strip_suffix('.')
        .map_or(String::new(), |schema| format!(" IN {schema}"));
    let listed = |kinds: &[&str]| -> Vec<String> {
        let names = kinds
            .iter()
            .flat_map(|kind| column(session, &format!("SHOW {kind}{scope}"), 0));
        names
            .map(|name| format!("{qualifier}{}", Name::new([name])))
            .collect()
    };

    let all = match class {
        _ if earlier == "\\" => help::commands().map(String::from).collect(),
        _ if follows(&["\\I"])
            || (class == Class::Text
                && follows(&[
                    "FROM", "JOIN", "TO", "LOCATION", "_CSV(", "_JSON(", "DESCRIBE",
                ])) =>
        {
            let (start, paths) = FilenameCompleter::new()
                .complete_path(input, cursor)
                .unwrap_or_default();
            return (
                start,
                paths.into_iter().map(|path| path.replacement).collect(),
            );
        }
        Class::Text => [listed(&["FEATURES"]), columns(session, input, start)].concat(),
        _ if follows(&["FROM", "JOIN", "TABLE(", "INTO", "\\D"]) => {
            listed(&["TABLES", "FUNCTIONS", "SCHEMAS"])
        }
        _ => {
            let is_lower = typed.chars().any(char::is_lowercase);
            let keywords = keywords().map(|word| {
                if is_lower {
                    word.to_lowercase()
                } else {
                    word.into()
                }
            });
            let columns = columns(session, input, start)
                .into_iter()
                .map(|name| format!("{qualifier}{}", Name::new([name])));
            let parameters = open_call(input, &before)
                .map_or(Vec::new(), |function| parameters(session, function));
            let objects = listed(&[
                "TABLES",
                "FUNCTIONS",
                "FEATURES",
                "MATERIALIZATIONS",
                "SCHEMAS",
            ]);
            let starts_as_typed =
                |name: &String| name.to_lowercase().starts_with(&typed.to_lowercase());
            // The statement's own names hide the many built-in functions.
            let own: Vec<String> = columns.chain(parameters).filter(starts_as_typed).collect();
            let functions = if own.is_empty() {
                session.function_names()
            } else {
                Vec::new()
            };
            keywords
                .chain(objects)
                .chain(functions)
                .chain(own)
                .collect()
        }
    };
    let matching = all
        .into_iter()
        .filter(|name: &String| name.to_lowercase().starts_with(&typed.to_lowercase()));
    (
        start,
        matching.collect::<BTreeSet<_>>().into_iter().collect(),
    )
}

/// One column of a statement's rows; nothing if it fails.
fn column(session: &Session, statement: &str, index: usize) -> Vec<String> {
    // The editor blocks the runtime's thread, so nothing here may yield to it.
    let batches = futures::executor::block_on(tokio::task::unconstrained(async {
        session.sql(statement).await?.collect().await
    }));
    let rows = batches.iter().flatten().flat_map(cells).flatten();
    rows.filter_map(|row| row.into_iter().nth(index)?).collect()
}

/// The columns of the tables and files that `input` reads, but for a name that starts at `typed`.
fn columns(session: &Session, input: &str, typed: usize) -> Vec<String> {
    let words: Vec<_> = pieces(input)
        .into_iter()
        .filter(|(class, _)| !matches!(class, Class::Other | Class::Comment))
        .collect();
    let is_source = |word: &str| {
        ["FROM", "JOIN", "TABLE", "INTO"]
            .iter()
            .any(|keyword| keyword.eq_ignore_ascii_case(word))
    };
    let sources = words
        .windows(2)
        .filter(|pair| is_source(&input[pair[0].1.clone()]) && pair[1].1.start != typed);
    sources
        .flat_map(|pair| {
            column(
                session,
                &format!("DESCRIBE {}", &input[pair[1].1.clone()]),
                0,
            )
        })
        .collect()
}

/// The function whose parenthesis is the last one open.
fn open_call<'a>(input: &'a str, before: &[(Class, std::ops::Range<usize>)]) -> Option<&'a str> {
    let mut open = Vec::new();
    for pair in before.windows(2) {
        match &input[pair[1].1.clone()] {
            "(" => open.push((pair[0].0 == Class::Name).then(|| &input[pair[0].1.clone()])),
            ")" => drop(open.pop()),
            _ => {}
        }
    }
    open.pop()?
}

/// Each as `name => `. In a signature, a name is what follows the opening or a comma outside
/// brackets.
fn parameters(session: &Session, function: &str) -> Vec<String> {
    let signature = column(session, &format!("DESCRIBE FUNCTION {function}"), 0).concat();
    let (mut names, mut depth, mut is_next) = (Vec::new(), 0, false);
    for piece in pieces(&signature)
        .into_iter()
        .map(|(_, range)| &signature[range])
        .filter(|piece| *piece != " ")
    {
        names.extend((is_next && piece != ")").then(|| format!("{piece} => ")));
        depth += i32::from(["(", "<", "["].contains(&piece))
            - i32::from([")", ">", "]"].contains(&piece));
        is_next = depth == 1 && ["(", ","].contains(&piece);
    }
    names
}
