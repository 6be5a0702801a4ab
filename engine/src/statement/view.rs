//! `CREATE VIEW`

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_common::wording::counted;
use tarn_common::{Name, Outcome, Result, distinct_names};
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser, Snippet, parse_query};

use super::create::{Claim, NameSlot};
use super::kind::Allowed;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;
use crate::warehouse::{ViewDefinition, to_json};

pub struct CreateView {
    creation: CreateOptions,
    name: Name,
    columns: Option<Vec<Name>>,
    comment: Option<String>,
    query: Snippet,
}

impl Statement for CreateView {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE VIEW",
            &["CREATE [OR REPLACE] [TEMP] VIEW [IF NOT EXISTS] name [(column, ...)] AS query"],
            &["CREATE VIEW large_orders AS SELECT * FROM orders WHERE amount > 50;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let Some(creation) = parser.create("VIEW")? else {
            return Ok(None);
        };
        let name = parser.name()?;
        let columns = (*parser.peek(0) == Token::LParen)
            .then(|| parser.list(Parser::identifier))
            .transpose()?;
        let comment = parser.string_after("COMMENT")?;
        parser.expect("AS")?;
        Ok(Some(Self {
            creation,
            name,
            columns,
            comment,
            query: parser.snippet(Parser::query)?,
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let slot = match NameSlot::claim(names, Kind::View, &self.name, self.creation)? {
            Claim::Granted(slot) => slot,
            Claim::Exists(outcome) => return Ok(outcome),
        };

        // Plan the query, and record what its names stand for. Errors point into the statement.
        let bound = names.bind_query(parse_query(&self.query.text)?).await;
        let (rows, bindings) = bound.map_err(|error| error.from_origin(self.query.origin))?;
        if !rows.get_parameter_names()?.is_empty() {
            return Err(self.name.error("a view cannot have parameters"));
        }

        // The view's columns have the listed names, or else those that the query selects.
        let selected: Vec<String> = rows
            .schema()
            .fields()
            .iter()
            .map(|field| field.name().clone())
            .collect();
        let columns = self.columns.map_or_else(
            || selected.clone(),
            |columns| columns.iter().map(|column| column.base().into()).collect(),
        );
        if columns.len() != selected.len() {
            return Err(self.name.error(format!(
                "the view names {}, but its query has {}",
                counted(columns.len() as u64, "column"),
                selected.len()
            )));
        }
        distinct_names(&columns).map_err(|error| error.at(self.name.position))?;

        let uses = bindings.targets().map(|target| target.id).collect();
        let definition = to_json(&ViewDefinition {
            query: self.query.text,
            bindings,
            selected,
            columns,
        })?;
        let change = slot
            .check(names, self.comment, definition, uses, None)
            .await?;
        slot.fill(names, &change, "")
    }
}
