//! The help that a statement gives on itself.

/// One topic of the REPL's `\h`. The words of its syntax are also the keywords that are completed.
#[derive(Debug, Clone)]
pub struct HelpTopic {
    /// The statements or functions that it covers, with commas between them.
    pub heading: &'static str,
    /// Lines of grammar, with keywords in upper case, and perhaps a remark.
    pub syntax: Vec<String>,
    /// Lines of SQL. A test runs the examples of all topics in order, so one may build on an
    /// earlier one.
    pub example: &'static [&'static str],
}

impl HelpTopic {
    /// A topic whose syntax is fixed.
    pub fn new(heading: &'static str, syntax: &[&str], example: &'static [&'static str]) -> Self {
        Self {
            heading,
            syntax: syntax.iter().map(|line| line.to_string()).collect(),
            example,
        }
    }

    /// Adds `label: a, b, ...` to the syntax, over as many lines as it takes.
    pub fn listing<'a>(mut self, label: &str, items: impl IntoIterator<Item = &'a str>) -> Self {
        const WIDTH: usize = 78;
        let mut line = format!("  {label}:");
        for item in items {
            if line.len() + item.len() + 2 > WIDTH {
                self.syntax.push(std::mem::replace(&mut line, "   ".into()));
            }
            line += &format!(" {item},");
        }
        self.syntax.push(line.trim_end_matches(',').into());
        self
    }

    /// The keywords of its syntax: the words in upper case, outside quotes.
    pub fn keywords(&self) -> impl Iterator<Item = &str> {
        let unquoted = self
            .syntax
            .iter()
            .flat_map(|line| line.split('\'').step_by(2));
        let words =
            unquoted.flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.filter(|word| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_uppercase()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keywords_are_the_unquoted_words_in_upper_case() {
        let topic = HelpTopic::new(
            "",
            &["CREATE {STORE | k_MEANS} name [PASSWORD 'env:NAME'] A Remark"],
            &[],
        );
        assert_eq!(
            topic.keywords().collect::<Vec<_>>(),
            ["CREATE", "STORE", "PASSWORD"]
        );
    }
}
