//! Statements that report on features.

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::{Name, Outcome, Result, text_column};
use tarn_dialect::syntax::{HelpTopic, Parser, quoted};

use super::describe::{Detail, describe_features, summary};
use crate::host::{Host, Writer};
use crate::plan::find_one;
use crate::statement::FeatureStatementKind;
use crate::stored::Feature;

/// `SHOW FEATURES`, `SHOW CREATE FEATURE` or `DESCRIBE FEATURE`.
pub enum ShowFeatures {
    List(Option<Name>),
    Definition(Name),
    Describe(Name, Detail),
}

impl FeatureStatementKind for ShowFeatures {
    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "SHOW FEATURES, DESCRIBE FEATURE",
            &[
                "SHOW FEATURES [IN schema]",
                "SHOW CREATE FEATURE name",
                "DESCRIBE FEATURE [EXTENDED] name",
            ],
            &["DESCRIBE FEATURE spent;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(Some(if parser.take("SHOW FEATURES") {
            Self::List(parser.scope()?)
        } else if parser.take("SHOW CREATE FEATURE") {
            Self::Definition(parser.name()?)
        } else if parser.take_describe("FEATURE") {
            // A feature or its schema may be called `extended`.
            let is_extended = matches!(parser.peek(1), Token::Word(_)) && parser.take("EXTENDED");
            Self::Describe(
                parser.name()?,
                if is_extended {
                    Detail::Extended
                } else {
                    Detail::Plain
                },
            )
        } else {
            return Ok(None);
        }))
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        let host = writer.host();
        match self {
            Self::List(schema) => Outcome::rows(summary(&host.list_features(schema.as_ref())?)),
            Self::Definition(name) => show_create(host, &name),
            Self::Describe(name, detail) => {
                describe_features(host, &[find_one(host, &name)?], detail).await
            }
        }
    }
}

/// One row with the statement that would create the feature again.
fn show_create(host: &dyn Host, name: &Name) -> Result<Outcome> {
    let statement = |feature: &Feature| {
        let comment = feature.comment.as_ref().map_or(String::new(), |comment| {
            format!(" COMMENT {}", quoted(comment))
        });
        format!(
            "CREATE {}FEATURE {}{comment} AS {}",
            if feature.is_temporary() { "TEMP " } else { "" },
            feature.name,
            feature.definition
        )
    };
    Outcome::rows([(
        "definition",
        text_column(&[find_one(host, name)?], statement),
    )])
}
