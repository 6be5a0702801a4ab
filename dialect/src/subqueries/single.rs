//! Scalar subqueries, which give NULL for no row and an error for several.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, ident, lit,
};
use tarn_common::Error;

use crate::workarounds::has_volatile_call;

/// Whether `plan` gives exactly one row, whatever it reads.
pub fn is_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            plan.inputs().into_iter().all(is_one_row)
        }
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}

/// Rewrites each scalar subquery of one node so that it satisfies [`is_one_row`].
pub fn enforce_single_row(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.map_expressions(|expr| {
        expr.transform_up(|expr| match expr {
            Expr::ScalarSubquery(scalar) if scalar.subquery.schema().fields().len() == 1 => {
                let mut rows = Transformed::no(LogicalPlan::clone(&scalar.subquery));
                if !is_one_row(&rows.data) {
                    rows = Transformed::yes(only_row(&rows.data)?);
                }
                if scalar.outer_ref_columns.is_empty() {
                    rows = rows.transform_data(tell_random_apart)?;
                }
                Ok(rows.update_data(|rows| Expr::ScalarSubquery(scalar.with_plan(Arc::new(rows)))))
            }
            other => Ok(Transformed::no(other)),
        })
    })
}

/// Gives a subquery that calls a function such as `random()` a name of its own. DataFusion runs equal
/// subqueries only once.
fn tell_random_apart(rows: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    const PREFIX: &str = "#random";
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let is_named = matches!(&rows, LogicalPlan::SubqueryAlias(named) if named.alias.table().starts_with(PREFIX));
    if is_named || !has_volatile_call(&rows)? {
        return Ok(Transformed::no(rows));
    }
    let name = format!("{PREFIX}{}", NEXT.fetch_add(1, Ordering::Relaxed));
    LogicalPlanBuilder::from(rows)
        .alias(name)?
        .build()
        .map(Transformed::yes)
}

/// Aggregates `rows` to their first value and their count, which [`OnlyValue`] then checks.
fn only_row(rows: &LogicalPlan) -> Result<LogicalPlan> {
    let (qualifier, field) = rows.schema().qualified_field(0);
    let aggregates = [
        first_value(Expr::from((qualifier, field)), Vec::new()).alias("#first"),
        count(lit(1)).alias("#rows"),
    ];
    let only = ScalarUDF::from(OnlyValue(Signature::any(2, Volatility::Immutable)));
    LogicalPlanBuilder::from(rows.clone())
        .aggregate(Vec::<Expr>::new(), aggregates)?
        .project([only
            .call(vec![ident("#first"), ident("#rows")])
            .alias(field.name())])?
        .build()
}

/// `only_value(value, row_count)` returns the value, and fails if the count is above 1.
#[derive(Debug, PartialEq, Eq, Hash)]
struct OnlyValue(Signature);

impl ScalarUDFImpl for OnlyValue {
    fn name(&self) -> &str {
        "only_value"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let counts = call.args[1].to_array(call.number_rows)?;
        match counts
            .as_primitive::<Int64Type>()
            .iter()
            .flatten()
            .find(|&rows| rows > 1)
        {
            Some(rows) => Err(Error::new(format!(
                "a subquery that stands for one value returned {rows} rows"
            ))
            .with_help(["aggregate them, or add ORDER BY and LIMIT 1"])
            .into()),
            None => Ok(call.args.swap_remove(0)),
        }
    }
}
