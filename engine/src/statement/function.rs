//! `CREATE FUNCTION`

use async_trait::async_trait;
use datafusion::arrow::array::new_empty_array;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_common::convert::exactly;
use tarn_common::{Error, Name, Outcome, Position, Result, did_you_mean, same_name};
use tarn_dialect::planner::Value;
use tarn_dialect::syntax::{Creation, HelpTopic, Parser};
use tarn_udtf::Signature;

use super::columns::parse_columns;
use super::create::{Claim, Slot};
use super::kind::Allowed;
use crate::operators::operator_of;
use crate::resolve::{Resolver, signature_of};
use crate::statement::kind::Statement;
use crate::warehouse::{Function, Language, to_json};

pub struct CreateFunction {
    creation: Creation,
    name: Name,
    comment: Option<String>,
    function: Function,
    handler_at: Option<Position>,
}

#[async_trait]
impl Statement for CreateFunction {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![
            HelpTopic::new(
                "k_means, table arguments",
                &[
                    "function(TABLE(table | query) [WITH SINGLE PARTITION | PARTITION BY key]",
                    "  [ORDER BY item], [name =>] value, ...)",
                    "\\df lists the functions and their arguments.",
                ],
                &["SELECT * FROM k_means(TABLE(orders), columns => array('amount'), k => 2);"],
            ),
            HelpTopic::new(
                "CREATE FUNCTION",
                &[
                    "CREATE [OR REPLACE] [TEMP] FUNCTION name (parameter type [DEFAULT value], ...)",
                    "  RETURNS TABLE (column type, ...)",
                    "  {LANGUAGE RUST HANDLER 'function' | LANGUAGE PYTHON HANDLER 'Class' AS $$",
                    "    code $$}",
                ],
                &[
                    "CREATE FUNCTION segment (input_data TABLE, id_column STRING, columns",
                    "  ARRAY<STRING>)",
                    "RETURNS TABLE (id STRING, cluster_id INT) LANGUAGE RUST HANDLER 'k_means';",
                ],
            ),
        ]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let Some(creation) = parser.create("FUNCTION")? else {
            return Ok(None);
        };
        let name = parser.name()?;
        let parameters = if *parser.peek(1) == Token::RParen {
            parser.parenthesized(|_| Ok(Vec::new()))?
        } else {
            parse_columns(parser, true)?
        };
        parser
            .expect("RETURNS TABLE")
            .map_err(|error| error.with_help(["a catalog function is a table function"]))?;
        let returns = parse_columns(parser, false)?;
        let comment = parser.string_after("COMMENT")?;
        parser.expect("LANGUAGE")?;
        let language = [("RUST", Language::Rust), ("PYTHON", Language::Python)]
            .into_iter()
            .find(|(word, _)| parser.take(word));
        let (_, language) = language.ok_or_else(|| parser.expected("RUST or PYTHON"))?;
        parser.expect("HANDLER")?;
        let (handler_at, handler, body) = (
            parser.position(),
            parser.string()?,
            parser.string_after("AS")?,
        );
        if language == Language::Python && body.is_none() {
            return Err(parser.expected("AS and the code"));
        }
        Ok(Some(Self {
            creation,
            name,
            comment,
            function: Function {
                parameters,
                returns,
                language,
                handler,
                body,
            },
            handler_at,
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let slot = match Slot::claim(names, Kind::Function, &self.name, self.creation)? {
            Claim::Place(slot) => slot,
            Claim::Exists(outcome) => return Ok(outcome),
        };
        let signature = self.signature(names).map_err(|error| {
            error
                .within(format_args!("function {}", self.name))
                .at(self.name.position)
        })?;
        match self.function.language {
            Language::Rust => check_handler(names, &signature, &self.function.handler)
                .map_err(|error| error.at(self.handler_at))?,
            Language::Python => names.rights().require_python()?,
        }
        operator_of(&self.function, &signature).map_err(|error| error.at(self.name.position))?;
        let change = slot
            .check(
                names,
                self.comment,
                to_json(&self.function)?,
                Vec::new(),
                None,
            )
            .await?;
        slot.fill(names, &change, "")
    }
}

impl CreateFunction {
    fn signature(&self, names: &Resolver) -> Result<Signature> {
        let signature = signature_of(&names.context.defaults, &self.name, &self.function)?;
        if signature
            .parameters
            .iter()
            .filter(|parameter| parameter.data_type.is_none())
            .count()
            > 1
        {
            return Err(Error::new("it can have one TABLE parameter at most"));
        }
        for (parameter, default) in signature
            .parameters
            .iter()
            .filter_map(|parameter| Some((parameter, parameter.default.clone()?)))
        {
            parameter.accept(Value::Scalar(default)).map_err(|error| {
                error.within(format_args!("the DEFAULT of `{}`", parameter.name))
            })?;
        }
        Ok(signature)
    }
}

/// Checks that a call with the parameters of `signature` is a call of `handler`.
fn check_handler(names: &Resolver, signature: &Signature, handler: &str) -> Result<()> {
    let all: Vec<Signature> = names.context.warehouse().functions.signatures().collect();
    let handlers = || all.iter().map(|signature| signature.name.as_str());
    let Some(target) = all
        .iter()
        .find(|signature| same_name(&signature.name, handler))
    else {
        let help = did_you_mean(handler, handlers()).unwrap_or_else(|| {
            format!(
                "the handlers are {}",
                handlers().collect::<Vec<_>>().join(", ")
            )
        });
        return Err(Error::new(format!("there is no handler '{handler}'")).with_help([help]));
    };
    let refuse = |error: Error| Err(error.with_help([target.to_string()]));
    for own in &signature.parameters {
        let Some(theirs) = target
            .parameters
            .iter()
            .find(|theirs| same_name(&theirs.name, &own.name))
        else {
            let help = did_you_mean(
                &own.name,
                target.parameters.iter().map(|parameter| &parameter.name),
            );
            return refuse(
                Error::new(format!(
                    "the handler {handler} has no parameter `{}`",
                    own.name
                ))
                .with_help(help),
            );
        };
        let fits = match (&own.data_type, &theirs.data_type) {
            (Some(own), Some(theirs)) => exactly(&new_empty_array(own), theirs).is_ok(),
            (own, theirs) => own.is_none() && theirs.is_none(),
        };
        if !fits {
            return refuse(Error::new(format!(
                "the parameter `{own}` does not fit the handler's `{theirs}`"
            )));
        }
    }
    match target.parameters.iter().find(|theirs| {
        theirs.default.is_none()
            && signature
                .parameters
                .iter()
                .all(|own| !same_name(&own.name, &theirs.name))
    }) {
        Some(missing) => refuse(Error::new(format!(
            "the handler {handler} needs a parameter `{}`",
            missing.name
        ))),
        None => Ok(()),
    }
}
