//! Tab completion. Names come from the session each time, so they are current, and only those that
//! the user may see.

use std::collections::BTreeSet;

use rustyline::completion::FilenameCompleter;
use tarn_engine::{Name, Session};

use super::help;
use super::words::{Class, keywords, pieces};
use crate::output::cells;
use tarn_engine::{Literal, Parameters};

/// Where the word at `cursor` starts, and its possible completions in order.
pub fn candidates(session: &Session, input: &str, cursor: usize) -> (usize, Vec<String>) {
    // Find the word that is being typed: a name, or the inside of an open string.
    let before = pieces(&input[..cursor]);
    let (class, start) = match before.last() {
        Some((Class::Text, text)) if text.len() == 1 || !input[..cursor].ends_with('\'') => {
            (Class::Text, text.start + 1)
        }
        Some((Class::Keyword | Class::Name, word)) => (Class::Name, word.start),
        _ => (Class::Name, cursor),
    };
    let typed = &input[start..cursor];
    let earlier = input[..start]
        .trim_end_matches(['\'', ' ', '\n'])
        .to_uppercase();
    let follows = |words: &[&str]| words.iter().any(|word| earlier.ends_with(word));

    // A qualified word is completed from the objects of that schema.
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

    // What precedes the word decides what it can be: a command, a path, a feature or column in a
    // string, a table, or anything.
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
            // Offer the many built-in functions only if no column or parameter matches.
            let in_scope: Vec<String> = columns.chain(parameters).filter(starts_as_typed).collect();
            let functions = if in_scope.is_empty() {
                session.function_names()
            } else {
                Vec::new()
            };
            keywords
                .chain(objects)
                .chain(functions)
                .chain(in_scope)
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
    column_with(session, statement, Parameters::default(), index)
}

/// Like [`column()`], for a statement with parameters.
fn column_with(
    session: &Session,
    statement: &str,
    parameters: Parameters,
    index: usize,
) -> Vec<String> {
    // The editor blocks the runtime's thread, so nothing here may yield to it.
    let batches = futures::executor::block_on(tokio::task::unconstrained(async {
        session
            .sql_with(statement, parameters)
            .await?
            .collect()
            .await
    }));
    let rows = batches.iter().flatten().flat_map(cells).flatten();
    rows.filter_map(|row| row.into_iter().nth(index)?).collect()
}

/// The columns of the tables and files that `input` reads. The name that starts at the offset
/// `typed` is skipped, since it is unfinished.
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

/// The parameters of the table function that `function` names, each as `name => `.
fn parameters(session: &Session, function: &str) -> Vec<String> {
    // A name of one part may be a TEMP function, one of the current schema or a built-in one, and
    // each hides the next.
    const QUERY: &str = "
        WITH found AS (
            SELECT *, CASE function_type WHEN 'TEMP' THEN 1 WHEN 'CATALOG' THEN 2 ELSE 3 END \
                AS place
            FROM information_schema.parameters
            WHERE coalesce(
                lower(function_catalog || '.' || function_schema || '.' || function_name) = $1,
                lower(function_name) = $2))
        SELECT parameter_name FROM found WHERE place = (SELECT min(place) FROM found)";

    // The current catalog and schema supply the parts that the name leaves out.
    let unquoted = |name: &str| name.replace(['`', '"'], "").to_lowercase();
    let typed = unquoted(function);
    let current = unquoted(&session.current_schema());
    let left_out = 3_usize.saturating_sub(typed.split('.').count());
    let full_name = current
        .split('.')
        .take(left_out)
        .chain([&*typed])
        .collect::<Vec<_>>()
        .join(".");

    let values = Parameters {
        positional: vec![Literal::Text(full_name), Literal::Text(typed)],
        named: Vec::new(),
    };
    let names = column_with(session, QUERY, values, 0);
    names
        .into_iter()
        .map(|name| format!("{} => ", Name::new([name])))
        .collect()
}
