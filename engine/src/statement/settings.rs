//! What a session keeps for itself: `SET` and `PREPARE`.

use datafusion::common::ParamValues;
use datafusion::logical_expr::{self as logical, LogicalPlan};
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement as Stock;
use datafusion::sql::sqlparser::ast::{Expr, Statement};
use tarn_common::{Error, Name, Outcome, Result, same_name, text_column};
use tarn_dialect::planner::{plan_constant, plan_statement};

use super::counted;
use crate::context::Context;
use crate::resolve::Resolver;

/// Settings that Tarn decides another way, and that way.
const FIXED: [(&str, &str); 3] = [
    ("datafusion.execution.time_zone", "times are in UTC; AT TIME ZONE converts one"),
    ("datafusion.catalog.", "USE changes the catalog and schema"),
    ("datafusion.runtime.", "--memory-limit sets the memory limit"),
];

/// The starts of the settings that any user may change.
const HARMLESS: [&str; 3] = [
    "datafusion.explain.",
    "datafusion.sql_parser.default_null_ordering",
    "datafusion.sql_parser.parse_float_as_decimal",
];

/// `SET` and `RESET`
pub async fn set(names: &Resolver<'_>, statement: Stock) -> Result<Outcome> {
    let context = names.context;
    let plan = plan_statement(&context.state, names, statement).await?;
    let (verb, name) = match &plan {
        LogicalPlan::Statement(logical::Statement::SetVariable(set)) => ("set", set.variable.clone()),
        LogicalPlan::Statement(logical::Statement::ResetVariable(reset)) => ("reset", reset.variable.clone()),
        _ => return Err(Error::new("only SET name = value is supported")),
    };
    if !HARMLESS.iter().any(|start| name.starts_with(start)) {
        names.require_admin(&format!("set {name}"))?;
    }
    if let Some((_, instead)) = FIXED.iter().find(|(prefix, _)| name.starts_with(prefix)) {
        return Err(Error::new(format!("{name} cannot be set")).with_help([*instead]));
    }
    let changed = SessionContext::new_with_state((*context.state).clone());
    changed.execute_logical_plan(plan).await?;
    context.session.local().state = Some(changed.state());
    Ok(Outcome::Done(format!("{verb} {name}")))
}

pub fn show(context: &Context, name: Option<&Name>) -> Result<Outcome> {
    let mut entries = context.state.config_options().entries();
    entries.retain(|entry| name.is_none_or(|name| same_name(&entry.key, &name.parts.join("."))));
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    if let Some(name) = name.filter(|_| entries.is_empty()) {
        return Err(name.error(format!("there is no setting {name}")).with_help(["SHOW ALL lists them"]));
    }
    Outcome::rows([
        ("name", text_column(&entries, |entry| entry.key.clone())),
        ("value", text_column(&entries, |entry| entry.value.clone())),
    ])
}

pub async fn prepare(names: &Resolver<'_>, name: &str, statement: Statement) -> Result<Outcome> {
    planned(names, statement.clone()).await?;
    let prepared = &mut names.context.session.local().prepared;
    if prepared.contains_key(&name.to_lowercase()) {
        return Err(Error::new(format!("statement {name} is prepared already"))
            .with_help([format!("write DEALLOCATE {name} first")]));
    }
    prepared.insert(name.to_lowercase(), statement);
    Ok(Outcome::Done(format!("prepared {name}")))
}

async fn planned(names: &Resolver<'_>, statement: Statement) -> Result<logical::Prepare> {
    let is_query =
        matches!(&statement, Statement::Prepare { statement, .. } if matches!(**statement, Statement::Query(_)));
    let refusal = || Error::new("only a query can be prepared");
    match plan_statement(
        &names.context.state,
        names,
        Stock::Statement(Box::new(is_query.then_some(statement).ok_or_else(refusal)?)),
    )
    .await?
    {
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

/// The query of `EXECUTE`.
pub async fn bound(names: &Resolver<'_>, name: &str, arguments: Vec<Expr>) -> Result<LogicalPlan> {
    let statement =
        names.context.session.local().prepared.get(&name.to_lowercase()).cloned().ok_or_else(|| not_prepared(name))?;
    let prepare = planned(names, statement).await.map_err(|error| error.within(format_args!("statement {name}")))?;
    let wanted = prepare.input.get_parameter_names()?.len().max(prepare.fields.len());
    if arguments.len() != wanted {
        return Err(Error::new(format!(
            "statement {name} takes {}, not {}",
            counted(wanted as u64, "argument"),
            arguments.len()
        )));
    }
    let values = arguments.into_iter().enumerate().map(|(index, argument)| {
        let value = plan_constant(&names.context.state, argument)?;
        Ok(match prepare.fields.get(index).filter(|_| prepare.fields.len() == wanted) {
            Some(field) => datafusion::common::ScalarValue::try_from_array(
                &tarn_common::convert::exactly(&value.to_array()?, field.data_type())?,
                0,
            )?,
            None => value,
        })
    });
    Ok((*prepare.input).clone().replace_params_with_values(&ParamValues::from(values.collect::<Result<Vec<_>>>()?))?)
}

pub fn deallocate(context: &Context, name: &str) -> Result<Outcome> {
    context.session.local().prepared.remove(&name.to_lowercase()).ok_or_else(|| not_prepared(name))?;
    Ok(Outcome::Done(format!("deallocated {name}")))
}
