//! `\?` and `\h`.

pub const COMMANDS: &str = r"\d [table]             list the tables and views, or show one's columns
\df [function]         list the table functions, or show one's signature
\features [schema]     list the features
\plot [x y [colour]]   scatter two columns of the last result, coloured by a third
\x [on|off]            show each value on a line of its own
\rows N|all            how many rows a table shows
\format FORMAT         table, csv, json or markdown
\timing [on|off]       show how long each statement takes
\i FILE                run a script
\h [STATEMENT]         a statement's grammar, with an example
\?                     this list
\q                     leave
Tab completes. Ctrl-C cancels a statement, and Ctrl-R searches the history.";

/// Each topic is a heading, a grammar, and an example. A test runs the examples in order.
const STATEMENTS: &str = include_str!("statements.txt");

pub fn commands<'a>() -> impl Iterator<Item = &'a str> {
    COMMANDS
        .lines()
        .filter_map(|line| line.strip_prefix('\\')?.split(' ').next())
}

/// The topics whose heading holds `words`, or with none the headings.
pub fn statement(words: &str) -> Result<String, String> {
    let topics = || {
        STATEMENTS
            .split("# ")
            .filter_map(|topic| topic.split_once('\n'))
    };
    let words = words
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_uppercase();
    if words.is_empty() {
        return Ok(topics()
            .map(|(heading, _)| format!("\\h {heading}\n"))
            .collect());
    }
    let found: String = topics()
        .filter(|(heading, _)| heading.to_uppercase().contains(&words))
        .map(|(_, text)| text)
        .collect();
    if found.is_empty() {
        Err(format!(
            "there is no help on {words}\n  help: \\h lists the topics"
        ))
    } else {
        Ok(found)
    }
}
