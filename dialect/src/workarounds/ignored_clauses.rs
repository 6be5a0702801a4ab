//! Clauses that DataFusion's planner accepts and then ignores.
//!
//! ```text
//! SELECT abs(x) FILTER (WHERE x > 1) FROM (VALUES (1)) AS t(x)
//! DataFusion: 1
//! Tarn: error: FILTER
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/9924>

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, PipeOperator, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, Spanned,
};
use tarn_common::{Error, Position, Result, distinct_names};

use crate::syntax::{first_of, function_name, has_group_by};

/// Refuses a clause of aggregates or windows on a function of another kind, and a window function
/// without its window.
pub fn check_call_clauses(call: &Function, state: &SessionState) -> Result<()> {
    let name = function_name(call);
    if state.aggregate_functions().contains_key(&name) {
        // DataFusion would take the percentile of the sort key, and not of the first argument.
        if let FunctionArguments::List(list) = &call.args
            && (name.contains("percentile") || name.starts_with("quantile"))
            && list.args.len() > 1
            && list
                .clauses
                .iter()
                .any(|clause| matches!(clause, FunctionArgumentClause::OrderBy(_)))
        {
            let error = Error::new(format!(
                "{name} takes its values either as an argument or after ORDER BY"
            ));
            return Err(error.at(Position::of(call.name.span())));
        }
        return check_wildcard(call);
    }
    let is_window = state.window_functions().contains_key(&name);
    let is_scalar = name == "unnest"
        || state.scalar_functions().contains_key(&name)
        || state.higher_order_functions().contains_key(&name);
    if is_window && !is_scalar && call.over.is_none() {
        let error = Error::new(format!("{name} is a window function, and needs OVER (...)"));
        return Err(error.at(Position::of(call.name.span())));
    }
    let (is_distinct, has_clauses) = match &call.args {
        FunctionArguments::List(list) => (
            list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            !list.clauses.is_empty(),
        ),
        _ => (false, false),
    };
    let clause = match call {
        _ if !is_window && !is_scalar => return Ok(()),
        _ if is_distinct => "DISTINCT",
        Function {
            filter: Some(_), ..
        } => "FILTER",
        _ if !call.within_group.is_empty() => "WITHIN GROUP",
        _ if is_window => return Ok(()),
        Function { over: Some(_), .. } => "OVER",
        Function {
            null_treatment: Some(_),
            ..
        } => "IGNORE NULLS or RESPECT NULLS",
        _ if has_clauses => "a clause after its arguments",
        _ => return Ok(()),
    };
    Err(Error::new(format!("{name} does not take {clause}")).at(Position::of(call.name.span())))
}

/// Refuses `count(DISTINCT *)` and `count(t.*)`, whose `*` DataFusion reads as 1.
fn check_wildcard(call: &Function) -> Result<()> {
    let FunctionArguments::List(list) = &call.args else {
        return Ok(());
    };
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    let (form, help) = match &list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] if is_distinct => {
            ("DISTINCT *", "count the rows of a SELECT DISTINCT")
        }
        [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(_))] => {
            ("table.*", "write count(*), or count a column of that table")
        }
        _ => return Ok(()),
    };
    let error = Error::new(format!("{} does not take {form}", function_name(call)));
    Err(error.with_help([help]).at(Position::of(call.name.span())))
}

/// Refuses `FOR UPDATE` and the like.
pub fn check_query_clauses(query: &Query) -> Result<()> {
    for operator in &query.pipe_operators {
        if let PipeOperator::Aggregate {
            full_table_exprs,
            group_by_expr,
        } = operator
            && full_table_exprs
                .iter()
                .chain(group_by_expr)
                .any(|item| item.order_by.asc.is_some())
        {
            let error = Error::new("ASC and DESC in |> AGGREGATE are not supported");
            return Err(error.with_help(["add |> ORDER BY"]));
        }
    }
    match (query.locks.first(), &query.for_clause) {
        (Some(lock), _) => Err(Error::new(format!("{lock} is not supported"))),
        (_, Some(clause)) => Err(Error::new(format!("{clause} is not supported"))),
        _ => Ok(()),
    }
}

/// Refuses `CONNECT BY`, and makes `* REPLACE (value AS name)` fail if there is no such column.
pub fn check_select_clauses(select: &mut Select) -> Result<()> {
    if !select.connect_by.is_empty() {
        return Err(Error::new("CONNECT BY is not supported").with_help(["use WITH RECURSIVE"]));
    }
    let is_grouped = has_group_by(select);
    for item in &mut select.projection {
        let (table, options): (Vec<Ident>, _) = match item {
            SelectItem::Wildcard(options) => (Vec::new(), options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                let parts = name.0.iter().filter_map(|part| part.as_ident());
                (parts.cloned().collect(), options)
            }
            _ => continue,
        };
        let Some(replace) = &mut options.opt_replace else {
            continue;
        };
        distinct_names(replace.items.iter().map(|item| &item.column_name.value))?;

        // Planning a reference to the column checks it. In a group it may not be referred to.
        for item in replace.items.iter_mut().filter(|_| !is_grouped) {
            let name = item.column_name.clone();
            let column = if table.is_empty() {
                Expr::Identifier(name)
            } else {
                Expr::CompoundIdentifier([&table[..], &[name]].concat())
            };
            item.expr = first_of(item.expr.clone(), column);
        }
    }
    Ok(())
}
