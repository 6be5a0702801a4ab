//! Types that DataFusion's coercion chooses badly.
//!
//! A float that meets a decimal becomes a decimal of 15 places, which few floats fit:
//!
//! ```text
//! SELECT x > CAST(0 AS DECIMAL(3, 1)) FROM (VALUES (1e-20)) AS t(x)
//! DataFusion: false
//! Tarn: true
//! ```
//!
//! A number that is compared with a date becomes a count of days:
//!
//! ```text
//! SELECT DATE '2000-01-01' > 2023-01-01
//! DataFusion: true
//! Tarn: error: cannot compare
//! ```
//!
//! And `ceil` and `floor` of a decimal have no digit to carry into:
//!
//! ```text
//! SELECT ceil(CAST(9.9 AS DECIMAL(2, 1)))
//! DataFusion: error: overflow
//! Tarn: 10.0
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::{InSubquery, SetComparison};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, Union, cast,
};
use tarn_common::convert::exactly_expr;
use tarn_common::{Error, type_name};

use crate::columns::columns_of;
use crate::decimal::as_decimal;
use crate::operands::{DECLARED, compared_operands};

/// The functions whose arguments all get one type.
const OF_ONE_TYPE: [&str; 6] = [
    "coalesce",
    "greatest",
    "least",
    "make_array",
    "nullif",
    "nvl",
];

/// The results of a `CASE`, or the arguments of a function that gives them all one type.
pub(super) fn alternatives(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, then)| then);
            let results = results.chain(&mut case.else_expr);
            results.map(|result| &mut **result).collect()
        }
        Expr::ScalarFunction(call) if OF_ONE_TYPE.contains(&call.func.name()) => {
            call.args.iter_mut().collect()
        }
        _ => Vec::new(),
    }
}

/// The operand of a cast that coercion added.
pub(super) fn coerced_value(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::Alias(alias) => coerced_value(&alias.expr),
        Expr::Cast(cast) if cast.field.name() != DECLARED => Some(&cast.expr),
        _ => None,
    }
}

/// Whether `expr` is a float that coercion has made a decimal, and that may change by it.
fn is_squeezed(expr: &Expr, schema: &DFSchema) -> bool {
    let is_float = |value: &&Expr| value.get_type(schema).is_ok_and(|from| from.is_floating());
    match coerced_value(expr).filter(is_float) {
        _ if !expr.get_type(schema).is_ok_and(|to| to.is_decimal()) => false,
        // A short literal such as 0.1 means the decimal that it is written as.
        Some(Expr::Literal(ScalarValue::Float64(Some(x)), _)) => {
            !(x.abs() < 1e15 && format!("{x:.15}").parse() == Ok(*x))
        }
        value => value.is_some(),
    }
}

/// Converts `expr` to `to`, in place of the type that coercion gave it.
pub(super) fn recast(expr: &Expr, to: &DataType) -> Expr {
    cast(coerced_value(expr).unwrap_or(expr).clone(), to.clone())
}

fn as_double(expr: &Expr) -> Expr {
    recast(expr, &DataType::Float64)
}

/// Makes all of `operands` doubles if one of them is a float in a decimal.
fn unify(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let is_needed = operands.iter().any(|operand| is_squeezed(operand, schema));
    if is_needed {
        for operand in operands {
            *operand = as_double(operand);
        }
    }
    is_needed
}

/// Gives a literal beside decimals only the places that it is written with. With the 15 that
/// coercion gives it, a product or a quotient of the result overflows.
fn drop_added_places(expr: &mut Expr, schema: &DFSchema) -> bool {
    let exact = |value: &Expr| match coerced_value(value)? {
        Expr::Literal(ScalarValue::Float64(Some(x)), _)
            if value.get_type(schema).ok()?.is_decimal() =>
        {
            as_decimal(&x.to_string(), 15)
        }
        _ => None,
    };
    let values = alternatives(expr);
    let has_literal = values.iter().any(|value| exact(value).is_some());
    if has_literal {
        // The next round of coercion finds their common type.
        for value in values {
            *value = exact(value).unwrap_or_else(|| coerced_value(value).unwrap_or(value).clone());
        }
    }
    has_literal
}

/// Whether column `index` of `plan` is a float that coercion has made a decimal.
fn has_squeezed(plan: &LogicalPlan, index: usize) -> bool {
    matches!(plan, LogicalPlan::Projection(top) if is_squeezed(&top.expr[index], top.input.schema()))
}

/// Applies [`recast`] to column `index` of `plan`.
fn recast_column(plan: &mut Arc<LogicalPlan>, index: usize, to: &DataType) -> Result<()> {
    let (mut columns, input) = match &**plan {
        LogicalPlan::Projection(top) => (top.expr.clone(), Arc::clone(&top.input)),
        other => (columns_of(other), Arc::clone(plan)),
    };
    let (qualifier, field) = plan.schema().qualified_field(index);
    let converted = recast(&columns[index].clone().unalias(), to);
    columns[index] = converted.alias_qualified(qualifier.cloned(), field.name());
    *plan = Arc::new(LogicalPlan::Projection(Projection::try_new(
        columns, input,
    )?));
    Ok(())
}

/// Converts each column of a union for which `better` finds a type in some input. Returns whether
/// there was one.
pub(super) fn recast_union(
    union: &mut Union,
    better: fn(&Expr, &DFSchema) -> Option<DataType>,
) -> Result<bool> {
    let mut changed = false;
    for index in 0..union.schema.fields().len() {
        let found = union.inputs.iter().find_map(|input| match &**input {
            LogicalPlan::Projection(top) => better(&top.expr[index], top.input.schema()),
            _ => None,
        });
        if let Some(to) = found {
            for input in &mut union.inputs {
                recast_column(input, index, &to)?;
            }
            changed = true;
        }
    }
    Ok(changed)
}

/// Where floats and decimals have been coerced to decimals, makes them doubles instead.
pub fn as_doubles(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut changed = unify(compared_operands(&mut expr), schema);
    changed |= unify(alternatives(&mut expr), schema) || drop_added_places(&mut expr, schema);
    match &mut expr {
        Expr::InSubquery(InSubquery { expr, subquery, .. })
        | Expr::SetComparison(SetComparison { expr, subquery, .. })
            if is_squeezed(expr, schema) || has_squeezed(&subquery.subquery, 0) =>
        {
            **expr = as_double(expr);
            recast_column(&mut subquery.subquery, 0, &DataType::Float64)?;
            changed = true;
        }
        _ => {}
    }
    Ok(Transformed::new_transformed(expr, changed))
}

/// Does what [`as_doubles`] does, for the columns of a set operation or of `VALUES`.
pub fn as_doubles_in_node(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut changed = false;
    match &mut plan {
        LogicalPlan::Union(union) => {
            let double = |column: &Expr, schema: &DFSchema| {
                is_squeezed(column, schema).then_some(DataType::Float64)
            };
            changed = recast_union(union, double)?;
        }
        LogicalPlan::Values(values) => {
            let mut rows = std::mem::take(&mut values.values);
            for (index, field) in values.schema.fields().iter().enumerate() {
                if field.data_type().is_decimal() {
                    changed |= unify(
                        rows.iter_mut().map(|row| &mut row[index]).collect(),
                        &DFSchema::empty(),
                    );
                }
            }
            if changed {
                return LogicalPlanBuilder::values(rows)?
                    .build()
                    .map(Transformed::yes);
            }
            values.values = rows;
        }
        LogicalPlan::Join(join) => {
            for (left, right) in &mut join.on {
                if is_squeezed(left, join.left.schema()) || is_squeezed(right, join.right.schema())
                {
                    *left = as_double(left);
                    *right = as_double(right);
                    changed = true;
                }
            }
        }
        _ => {}
    }
    Ok(Transformed::new_transformed(plan, changed))
}

/// Refuses a comparison of a date with a number, which is most often a date without its quotes.
pub fn refuse_number_as_date(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    for operand in compared_operands(&mut expr) {
        if let Some(value) = coerced_value(operand)
            && matches!(
                operand.get_type(schema),
                Ok(DataType::Date32 | DataType::Date64)
            )
            && value.get_type(schema).is_ok_and(|from| from.is_numeric())
        {
            let error = Error::new("cannot compare a DATE with a number");
            return Err(error
                .with_help(["write a date as DATE '2024-01-31'"])
                .into());
        }
    }
    Ok(Transformed::no(expr))
}

/// Refuses a key that coercion would round to the type of a map's keys.
pub fn refuse_fractional_key(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expr
        && let ("map_extract", [_, key]) = (call.func.name(), &mut call.args[..])
        && let to = key.get_type(schema)?
        && (to.is_integer() || to.is_decimal())
        && let Some(written) = coerced_value(key)
        && let Ok(from) = written.get_type(schema)
        && (from.is_floating() || from.is_decimal())
    {
        if to.is_decimal() {
            *key = exactly_expr(written.clone(), &Field::new("key", to, true));
            return Ok(Transformed::yes(expr));
        }
        let message = format!("a map with integer keys has no {} key", type_name(&from));
        return Err(Error::new(message).into());
    }
    Ok(Transformed::no(expr))
}

/// Gives the decimal that `ceil` or `floor` rounds one more digit.
pub fn widen_rounded(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expr
        && let ("ceil" | "floor", [value]) = (call.func.name(), &mut call.args[..])
        && let Ok(DataType::Decimal128(digits @ ..38, scale)) = value.get_type(schema)
        // A plan may be analyzed more than once.
        && coerced_value(value).is_none()
    {
        *value = cast(value.clone(), DataType::Decimal128(digits + 1, scale));
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
