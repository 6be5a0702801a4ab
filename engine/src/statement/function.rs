//! `CREATE FUNCTION`

use datafusion::arrow::array::new_empty_array;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_common::convert::exactly;
use tarn_common::{Error, Name, Outcome, Position, Result, did_you_mean, same_name};
use tarn_dialect::planner::Value;
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser};
use tarn_udtf::Signature;

use super::columns::parse_columns;
use super::create::{Claim, NameSlot};
use super::kind::Allowed;
use crate::operators::operator_of;
use crate::resolve::{Resolver, signature_of};
use crate::statement::kind::Statement;
use crate::warehouse::{FunctionDefinition, Language, to_json};

pub struct CreateFunction {
    creation: CreateOptions,
    name: Name,
    comment: Option<String>,
    function: FunctionDefinition,
    /// The position of the handler's name in the statement.
    handler_at: Option<Position>,
}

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
                    "CREATE [OR REPLACE] [TEMP] FUNCTION name (parameter type [DEFAULT \
                     value], ...)",
                    "  RETURNS TABLE (column type, ...)",
                    "  {LANGUAGE RUST HANDLER 'function'",
                    "    | LANGUAGE PYTHON HANDLER 'Class' AS $$ code $$}",
                ],
                &[
                    "CREATE FUNCTION segment (input_data TABLE, id_column STRING,",
                    "  columns ARRAY<STRING>)",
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
        let handler_at = parser.position();
        let handler = parser.string()?;
        let body = parser.string_after("AS")?;
        if language == Language::Python && body.is_none() {
            return Err(parser.expected("AS and the code"));
        }
        Ok(Some(Self {
            creation,
            name,
            comment,
            function: FunctionDefinition {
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
        let slot = match NameSlot::claim(names, Kind::Function, &self.name, self.creation)? {
            Claim::Granted(slot) => slot,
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

        // If the function declares an operator, the declaration must be valid.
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
    /// The function's signature, once its parameters and their defaults are checked.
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

/// Checks that `handler` is a registered function, and that a call with the parameters of
/// `signature` is a valid call of it.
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

    // Each declared parameter must be one of the handler's, with a type that converts to its type.
    let refuse = |error: Error| Err(error.with_help([target.to_string()]));
    for declared in &signature.parameters {
        let Some(expected) = target
            .parameters
            .iter()
            .find(|expected| same_name(&expected.name, &declared.name))
        else {
            let help = did_you_mean(
                &declared.name,
                target.parameters.iter().map(|parameter| &parameter.name),
            );
            return refuse(
                Error::new(format!(
                    "the handler {handler} has no parameter `{}`",
                    declared.name
                ))
                .with_help(help),
            );
        };
        let fits = match (&declared.data_type, &expected.data_type) {
            (Some(declared), Some(expected)) => {
                exactly(&new_empty_array(declared), expected).is_ok()
            }
            (declared, expected) => declared.is_none() && expected.is_none(),
        };
        if !fits {
            return refuse(Error::new(format!(
                "the parameter `{declared}` does not fit the handler's `{expected}`"
            )));
        }
    }

    // Each of the handler's required parameters must be declared.
    let is_declared = |name: &str| {
        signature
            .parameters
            .iter()
            .any(|declared| same_name(&declared.name, name))
    };
    for expected in &target.parameters {
        if expected.default.is_none() && !is_declared(&expected.name) {
            return refuse(Error::new(format!(
                "the handler {handler} needs a parameter `{}`",
                expected.name
            )));
        }
    }
    Ok(())
}
