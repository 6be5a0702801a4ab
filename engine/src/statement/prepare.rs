//! `PREPARE`, `EXECUTE` and `DEALLOCATE`.

use std::sync::Arc;

use datafusion::common::{ParamValues, ScalarValue};
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::sql::parser::Statement as Stock;
use datafusion::sql::sqlparser::ast::{self, Expr};
use tarn_common::convert::{exactly, is_text};
use tarn_common::wording::counted;
use tarn_common::{Error, Name, Outcome, Result, data_type, type_name};
use tarn_dialect::planner::{plan_constant, plan_statement};
use tarn_dialect::syntax::{HelpTopic, Parser, each_query_expr, parse};

use super::kind::Allowed;
use super::stock::StockStatement;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;
use crate::warehouse::Context;

pub struct PreparedStatement(StockStatement);

impl Statement for PreparedStatement {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "PREPARE, EXECUTE, DEALLOCATE",
            &[
                "PREPARE name [(type, ...)] AS query",
                "EXECUTE name [(value, ...)]",
                "DEALLOCATE name",
            ],
            &[
                "PREPARE by_customer AS SELECT * FROM orders WHERE customer = $1;",
                "EXECUTE by_customer(2);",
            ],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(
            StockStatement::parse_after(parser, &["PREPARE", "EXECUTE", "EXEC", "DEALLOCATE"])?
                .map(Self),
        )
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let Stock::Statement(statement) = self.0.syntax else {
            return Err(self.0.unsupported);
        };
        match *statement {
            ast::Statement::Prepare { ref name, .. } => {
                prepare(names, &name.value.clone(), *statement).await
            }
            ast::Statement::Execute {
                name: Some(name),
                parameters,
                using,
                into,
                ..
            } if using.is_empty() && into.is_empty() => {
                let plan = bound(names, Name::try_from(&name)?.base(), parameters).await?;
                Ok(Outcome::Query(Box::new(plan)))
            }
            ast::Statement::Deallocate { name, .. } => deallocate(names.context, &name.value),
            _ => Err(self.0.unsupported),
        }
    }
}

/// Checks that the query plans, and keeps its syntax in the session. Each `EXECUTE` plans it again.
async fn prepare(names: &Resolver<'_>, name: &str, statement: ast::Statement) -> Result<Outcome> {
    planned(names, statement.clone()).await?;
    let prepared = &mut names.context.session.local().prepared;
    if prepared.contains_key(&name.to_lowercase()) {
        return Err(Error::new(format!("statement {name} is prepared already"))
            .with_help([format!("write DEALLOCATE {name} first")]));
    }
    prepared.insert(name.to_lowercase(), statement);
    Ok(Outcome::Done(format!("prepared {name}")))
}

/// Plans a `PREPARE` statement. Refuses anything but a query, and also a query that writes.
async fn planned(names: &Resolver<'_>, statement: ast::Statement) -> Result<logical::Prepare> {
    let refusal = || Error::new("only a query can be prepared");
    let ast::Statement::Prepare {
        statement: inner, ..
    } = &statement
    else {
        return Err(refusal());
    };
    if !matches!(**inner, ast::Statement::Query(_)) {
        return Err(refusal());
    }

    let statement = Stock::Statement(Box::new(statement));
    match plan_statement(&names.context.state, names, statement).await? {
        LogicalPlan::Statement(logical::Statement::Prepare(prepare))
            if !matches!(*prepare.input, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) =>
        {
            Ok(prepare)
        }
        _ => Err(refusal()),
    }
}

fn not_prepared(name: &str) -> Error {
    Error::new(format!("there is no prepared statement {name}"))
}

/// Plans the prepared query `name`, with `arguments` in place of its parameters.
async fn bound(names: &Resolver<'_>, name: &str, arguments: Vec<Expr>) -> Result<LogicalPlan> {
    let mut statement = names
        .context
        .session
        .local()
        .prepared
        .get(&name.to_lowercase())
        .cloned()
        .ok_or_else(|| not_prepared(name))?;
    let prepare = planned(names, statement.clone())
        .await
        .map_err(|error| error.within(format_args!("statement {name}")))?;

    let wanted = prepare
        .input
        .get_parameter_names()?
        .len()
        .max(prepare.fields.len());
    if arguments.len() != wanted {
        return Err(Error::new(format!(
            "statement {name} takes {}, not {}",
            counted(wanted as u64, "argument"),
            arguments.len()
        )));
    }

    if arguments.is_empty() {
        return Ok(Arc::unwrap_or_clone(prepare.input));
    }

    // If the type of every parameter is known, convert each argument to it without loss.
    let mut values = Vec::new();
    for (index, argument) in arguments.into_iter().enumerate() {
        let value = plan_constant(&names.context.state, argument)?;
        values.push(
            match prepare
                .fields
                .get(index)
                .filter(|_| prepare.fields.len() == wanted)
            {
                Some(field) => ScalarValue::try_from_array(
                    &exactly(&value.to_array()?, field.data_type())?,
                    0,
                )?,
                None => value,
            },
        );
    }

    // Plan it again with the types of the values. Without, `coalesce(n, $1)` takes the type of `n`.
    if let ast::Statement::Prepare {
        statement: query, ..
    } = &mut statement
        && let ast::Statement::Query(query) = &mut **query
    {
        cast_placeholders(query, &values);
    }
    let plan = Arc::unwrap_or_clone(planned(names, statement).await?.input);
    Ok(plan.replace_params_with_values(&ParamValues::from(values))?)
}

/// Casts each placeholder to the type of its value, if SQL has a name for that very type.
fn cast_placeholders(query: &mut ast::Query, values: &[ScalarValue]) {
    let sql_type = |mark: &str| {
        let index = mark
            .strip_prefix('$')?
            .parse::<usize>()
            .ok()?
            .checked_sub(1)?;
        let of = values.get(index)?.data_type();
        let sql = parse(&type_name(&of), |parser| {
            Ok(parser.sql().parse_data_type()?)
        })
        .ok()?;
        (is_text(&of) || data_type(&sql).ok()? == of).then_some(sql)
    };
    each_query_expr(query, &mut |expr| {
        if let Expr::Value(literal) = &*expr
            && let ast::Value::Placeholder(mark) = &literal.value
            && let Some(data_type) = sql_type(mark)
        {
            *expr = Expr::Cast {
                kind: ast::CastKind::Cast,
                expr: Box::new(expr.clone()),
                data_type,
                array: false,
                format: None,
            };
        }
    });
}

fn deallocate(context: &Context, name: &str) -> Result<Outcome> {
    context
        .session
        .local()
        .prepared
        .remove(&name.to_lowercase())
        .ok_or_else(|| not_prepared(name))?;
    Ok(Outcome::Done(format!("deallocated {name}")))
}
