//! The values that a statement writes into the columns of a table.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{
    self as logical, Case, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit,
};
use datafusion::physical_plan::collect;
use datafusion::sql::sqlparser::ast::{Expr, Ident, Query, SelectItem, SetExpr, Spanned, Value};
use tarn_common::convert::{exactly_expr, into_column};
use tarn_common::wording::counted;
use tarn_common::{Error, Position, Result, column_index, same_name, type_name};
use tarn_dialect::columns_of;
use tarn_dialect::planner::{plan_constant, refuse_aggregates};
use tarn_dialect::syntax::{
    ROUNDING, WrittenNumbers, each_expr, keep_digits_for, parse_expr, parse_query,
};
use tarn_tables::ColumnSpec;

use crate::resolve::Resolver;

/// How many values one query computes. DataFusion's time for a select list grows with the square of
/// its length.
const VALUES_PER_QUERY: usize = 100;

/// Fails unless there are as many values as columns.
pub fn check_width(values: usize, columns: usize) -> Result<()> {
    if values == columns {
        Ok(())
    } else {
        Err(Error::new(format!(
            "{} cannot fill {}",
            counted(values as u64, "value"),
            counted(columns as u64, "column")
        )))
    }
}

/// `value` for `column`. Where a long number of the statement has come as a `DOUBLE`, and goes into a
/// decimal, it gets back the digits that it was written with.
pub fn with_written_digits(
    value: logical::Expr,
    schema: &DFSchema,
    column: &Field,
    numbers: &WrittenNumbers,
) -> Result<logical::Expr> {
    let scale = match column.data_type() {
        DataType::Decimal128(_, scale) if value.get_type(schema)? == DataType::Float64 => *scale,
        _ => return Ok(value),
    };
    let rounds = |part: &logical::Expr| {
        Ok(matches!(part, logical::Expr::ScalarFunction(call) if ROUNDING.contains(&call.name())))
    };
    let may_be_rounded = numbers.may_be_rounded || value.exists(rounds)?;
    let mut cases = Vec::new();
    for (double, written) in numbers.changed() {
        // A number with more places than the column is not meant for it.
        let places = |digits: &&String| {
            digits
                .split_once('.')
                .map_or(0, |(_, fraction)| fraction.len())
        };
        let fits = |digits: &&String| places(digits) <= scale.unsigned_abs().into();
        let Some(digits) = written.iter().find(fits) else {
            continue;
        };
        if written.len() > 1 || may_be_rounded {
            let name = column.name();
            let problem = match may_be_rounded {
                true => "has too few digits to be rounded",
                false => "is the same as another number of the statement",
            };
            let error = Error::new(format!(
                "column `{name}`: as a DOUBLE, {} {problem}",
                digits.trim_end_matches('.')
            ));
            return Err(error.with_help([format!(
                "write CAST(... AS {})",
                type_name(column.data_type())
            )]));
        }
        for (double, text) in [(double, digits.clone()), (-double, format!("-{digits}"))] {
            if let Ok(decimal) = ScalarValue::from(text).cast_to(column.data_type()) {
                cases.push((Box::new(lit(double)), Box::new(lit(decimal))));
            }
        }
    }
    if cases.is_empty() {
        return Ok(value);
    }
    let otherwise = Box::new(exactly_expr(value.clone(), column));
    Ok(logical::Expr::Case(Case::new(
        Some(Box::new(value)),
        cases,
        Some(otherwise),
    )))
}

/// Fails if `condition` may compare a decimal among `columns` with a long number that has come as a
/// `DOUBLE`. The neighbours of that number would match too.
pub fn refuse_rounded_keys(
    condition: &mut Expr,
    columns: &Schema,
    numbers: &WrittenNumbers,
) -> Result<()> {
    let Some(digits) = numbers.changed().find_map(|(_, written)| written.first()) else {
        return Ok(());
    };
    let mut key = None;
    each_expr(condition, &mut |part| {
        let name = match part {
            Expr::Identifier(name) => Some(&*name),
            Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        };
        let column = name.and_then(|name| column_index(columns, &name.value).ok());
        key = key.or(column
            .map(|index| columns.field(index))
            .filter(|field| field.data_type().is_decimal()));
    });
    key.map_or(Ok(()), |key| {
        let error = Error::new(format!(
            "as a DOUBLE, {digits} would match its neighbours in column `{}`",
            key.name()
        ));
        Err(error.with_help([format!("write CAST(... AS {})", type_name(key.data_type()))]))
    })
}

/// Applies [`with_written_digits`] to each column of `rows`.
pub fn restore_digits(
    rows: LogicalPlan,
    columns: &Schema,
    numbers: &WrittenNumbers,
) -> Result<LogicalPlan> {
    if numbers.changed().next().is_none() {
        return Ok(rows);
    }
    let mut values = Vec::new();
    for (index, (value, column)) in columns_of(&rows)
        .into_iter()
        .zip(columns.fields())
        .enumerate()
    {
        values.push(
            with_written_digits(value, rows.schema(), column, numbers)?
                .alias(format!("#exact{index}")),
        );
    }
    Ok(LogicalPlanBuilder::from(rows).project(values)?.build()?)
}

/// The parsed `DEFAULT` of the column `field`, if it declares one.
pub fn default_of(declared: &[ColumnSpec], field: &Field) -> Option<Result<Expr>> {
    let column = declared
        .iter()
        .find(|column| same_name(&column.name, field.name()))?;
    Some(parse_expr(column.default.as_deref()?).map(|mut default| {
        keep_digits_for(&mut default, field.data_type());
        default
    }))
}

/// Whether `value` is the word `DEFAULT`.
pub fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && same_name(&word.value, "DEFAULT"))
}

/// Evaluates a plain `VALUES` list, or returns `None` for any other query.
///
/// Each value is converted to its column's type on its own. Planned as a query, the values of a
/// column would first be given one common type, which may not hold them all.
pub async fn listed_rows(
    names: &Resolver<'_>,
    query: &Query,
    columns: &Schema,
    declared: &[ColumnSpec],
) -> Result<Option<RecordBatch>> {
    let (SetExpr::Values(values), None, None, None, None, []) = (
        &*query.body,
        &query.with,
        &query.order_by,
        &query.limit_clause,
        &query.fetch,
        &query.pipe_operators[..],
    ) else {
        return Ok(None);
    };

    // Evaluate the constants, and set the other values aside.
    let state = &names.context.state;
    let mut constants = Vec::new();
    let mut varying = Vec::new();
    for row in values.rows.iter().map(|row| &row.content) {
        check_width(row.len(), columns.fields().len())
            .map_err(|error| error.at(row.first().and_then(|first| Position::of(first.span()))))?;
        for (written, field) in row.iter().zip(columns.fields()) {
            let mut value = written.clone();
            if is_default(&value) {
                value = default_of(declared, field).unwrap_or(Ok(Expr::value(Value::Null)))?;
            }
            keep_digits_for(&mut value, field.data_type());
            let constant = plan_constant(state, value.clone()).ok();
            if constant.is_none() {
                refuse_aggregates(state, &mut value)?;
                varying.push(value);
            }
            constants.push(constant);
        }
    }

    // Put both kinds back in their places.
    let mut computed = Vec::new();
    for values in varying.chunks(VALUES_PER_QUERY) {
        computed.extend(compute(names, values).await?);
    }
    let mut computed = computed.into_iter();
    let mut cells: Vec<Vec<ArrayRef>> = vec![Vec::new(); columns.fields().len()];
    let written = values
        .rows
        .iter()
        .flat_map(|row| row.content.iter().enumerate());
    for ((column, written), constant) in written.zip(constants) {
        let constant = constant.map(|value| value.to_array()).transpose()?;
        if let Some(value) = constant.or_else(|| computed.next()) {
            let cell = into_column(&value, columns.field(column));
            cells[column].push(cell.map_err(|error| error.at(Position::of(written.span())))?);
        }
    }
    let arrays = cells.iter().map(|cells| {
        let cells: Vec<&dyn Array> = cells.iter().map(AsRef::as_ref).collect();
        concat(&cells)
    });
    Ok(Some(RecordBatch::try_new(
        Arc::new(columns.clone()),
        arrays.collect::<Result<_, _>>()?,
    )?))
}

/// Runs a query that selects `values`, and returns an array of one row for each.
async fn compute(names: &Resolver<'_>, values: &[Expr]) -> Result<Vec<ArrayRef>> {
    let mut query = parse_query("SELECT 1")?;
    if let SetExpr::Select(select) = &mut *query.body {
        let items = values
            .iter()
            .enumerate()
            .map(|(index, value)| SelectItem::ExprWithAlias {
                expr: value.clone(),
                alias: Ident::with_quote('"', format!("#{index}")),
            });
        select.projection = items.collect();
    }
    let state = &names.context.state;
    let plan = state
        .create_physical_plan(&names.query(query).await?)
        .await?;
    let schema = plan.schema();
    let batches = collect(plan, state.task_ctx()).await?;
    Ok(concat_batches(&schema, &batches)?.columns().to_vec())
}
