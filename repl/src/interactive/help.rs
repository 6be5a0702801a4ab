//! `\?` and `\h`.

use tarn_engine::HelpTopic;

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

/// The names of the backslash commands, without the backslash.
pub fn commands<'a>() -> impl Iterator<Item = &'a str> {
    COMMANDS
        .lines()
        .filter_map(|line| line.strip_prefix('\\')?.split(' ').next())
}

/// The help on each topic whose heading contains `words`. Without words, lists the headings.
pub fn statement(words: &str) -> Result<String, String> {
    let topics = tarn_engine::help();
    let words = words
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_uppercase();
    if words.is_empty() {
        return Ok(topics
            .iter()
            .map(|topic| format!("\\h {}\n", topic.heading))
            .collect());
    }
    let found: String = topics
        .iter()
        .filter(|topic| topic.heading.to_uppercase().contains(&words))
        .map(text_of)
        .collect();
    if found.is_empty() {
        Err(format!(
            "there is no help on {words}\n  help: \\h lists the topics"
        ))
    } else {
        Ok(found)
    }
}

fn text_of(topic: &HelpTopic) -> String {
    format!(
        "{}\nExample:\n  {}\n\n",
        topic.syntax.join("\n"),
        topic.example.join("\n  ")
    )
}
