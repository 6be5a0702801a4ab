//! An aggregate in a subquery that takes only outer columns. It aggregates the outer query's group.
//!
//! ```text
//! SELECT k FROM (VALUES (1, 2), (1, 9), (2, 3)) AS t(k, v) GROUP BY k
//! HAVING EXISTS (SELECT 1 FROM (VALUES (5)) AS u(y) WHERE y < max(v))
//! DataFusion: error: Aggregate functions are not allowed in the WHERE clause
//! Tarn: 1
//! ```
//!
//! The planner puts a scalar call in the aggregate's place. The analyzer then adds the aggregate to
//! the outer query, and makes the call a reference to its column.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawAggregateExpr};
use datafusion::logical_expr::{
    Aggregate, ColumnarValue, Distinct, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, ident,
};
use datafusion::sql::sqlparser::ast::Select;
use tarn_common::Error;

use crate::columns::columns_of;
use crate::rewrite::{rewrite, with_only};
use crate::scope::{after_join, has_subquery, substituted};
use crate::syntax::{call, first_of, has_group_by, number};

/// Makes a `SELECT` with `HAVING` and no `GROUP BY` a single group, as the standard has it.
/// DataFusion does that only if it finds an aggregate, and does not look in subqueries.
pub fn group_for_having(select: &mut Select) {
    if !has_group_by(select)
        && let Some(having) = select.having.take()
    {
        select.having = Some(first_of(having, call("count", [number(1)])));
    }
}

/// Plans an aggregate of outer columns as a call of [`OuterAggregate`].
#[derive(Debug)]
pub struct OuterAggregates;

impl ExprPlanner for OuterAggregates {
    fn plan_aggregate(&self, raw: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        if !raw.args.iter().any(Expr::contains_outer) {
            return Ok(PlannerResult::Original(raw));
        }
        let call = Expr::AggregateFunction(AggregateFunction::new_udf(
            Arc::clone(&raw.func),
            raw.args.clone(),
            raw.distinct,
            raw.filter.clone(),
            raw.order_by.clone(),
            raw.null_treatment,
        ));
        if call.any_column_refs() {
            return Ok(PlannerResult::Original(raw));
        }
        let function = OuterAggregate {
            data_type: call.get_type(&DFSchema::empty())?,
            call: after_join(call)?,
            signature: Signature::variadic_any(Volatility::Immutable),
        };
        // The arguments are there to make the subquery a correlated one.
        Ok(PlannerResult::Planned(
            ScalarUDF::from(function).call(raw.args),
        ))
    }
}

/// Stands for `call`, an aggregate over the columns of an outer query.
#[derive(Debug, PartialEq, Eq, Hash)]
struct OuterAggregate {
    call: Expr,
    data_type: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for OuterAggregate {
    fn name(&self) -> &str {
        "outer_aggregate"
    }

    fn schema_name(&self, _: &[Expr]) -> Result<String> {
        Ok(self.call.schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type.clone())
    }

    /// Only a call that no query has adopted is ever run.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let error = Error::new(
            "an aggregate of outer columns belongs in the select list or HAVING of an outer query",
        );
        Err(error.into())
    }
}

/// If `plan` comes after the grouping of its `SELECT`, adds to that the aggregates that the
/// subqueries of `plan` take from it. A `SELECT` without one becomes a single group.
pub fn adopt_outer_aggregates(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let grouped = match ungrouped_rows(&plan) {
        Some(rows) if plan.expressions().iter().any(has_subquery) => Arc::clone(rows.schema()),
        _ => return Ok(Transformed::no(plan)),
    };

    // DataFusion will drop its internal column from an aggregate that calls `grouping`.
    let mut columns = columns_of(&plan);
    columns.retain(|column| *column != ident(Aggregate::INTERNAL_GROUPING_ID));

    // Replace each call with a reference to a column that is yet to be added.
    let adopted = std::cell::RefCell::new(Vec::new());
    let adopt = |expr: Expr, _: &DFSchema| {
        let Expr::ScalarFunction(function) = &expr else {
            return Ok(Transformed::no(expr));
        };
        let Some(outer) = function.func.inner().downcast_ref::<OuterAggregate>() else {
            return Ok(Transformed::no(expr));
        };
        let used = outer.call.column_refs();
        if !used.iter().all(|column| grouped.has_column(column)) {
            return Ok(Transformed::no(expr));
        }
        let name = format!("#outer {}", outer.call);
        let field: FieldRef = Arc::new(Field::new(&name, outer.data_type.clone(), true));
        let call = outer.call.clone().alias(&name);
        if !adopted.borrow().contains(&call) {
            adopted.borrow_mut().push(call);
        }
        let column = Column::new_unqualified(name);
        Ok(Transformed::yes(Expr::OuterReferenceColumn(field, column)))
    };
    let plan = plan.map_subqueries(|subquery| {
        // A substitution of nothing brings the subquery's list of outer columns up to date.
        rewrite(subquery, adopt)?.map_data(|subquery| substituted(subquery, &mut |_| None))
    })?;
    let adopted = adopted.into_inner();
    if adopted.is_empty() {
        return Ok(plan);
    }
    with_only(with_aggregates(plan.data, &adopted)?, columns).map(Transformed::yes)
}

/// The rows that the `SELECT` of `plan` groups or would group, unless `plan` comes before that.
fn ungrouped_rows(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    let mut input = match plan {
        LogicalPlan::Projection(projection) => &*projection.input,
        LogicalPlan::Window(window) => &*window.input,
        LogicalPlan::Distinct(Distinct::On(distinct)) => &*distinct.input,
        LogicalPlan::Filter(filter) if follows_grouping(plan) => &*filter.input,
        _ => return None,
    };
    while follows_grouping(input) {
        input = input.inputs().first()?;
    }
    match input {
        LogicalPlan::Aggregate(aggregate) => Some(&aggregate.input),
        rows => Some(rows),
    }
}

/// Whether `plan` is the `HAVING`, a window or the `QUALIFY` of a `SELECT`.
fn follows_grouping(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Window(_) => true,
        LogicalPlan::Filter(filter) => {
            matches!(*filter.input, LogicalPlan::Aggregate(_)) || follows_grouping(&filter.input)
        }
        // A clause that has adopted an aggregate hides it again with a projection.
        LogicalPlan::Projection(projection) => {
            let mut adopted = projection.input.schema().fields().iter();
            let is_copy = |expr: &Expr| matches!(expr, Expr::Column(_));
            adopted.any(|field| field.name().starts_with("#outer "))
                && projection.expr.iter().all(is_copy)
        }
        _ => false,
    }
}

/// Adds `calls` to the aggregation below `plan`, and passes their columns up to `plan`.
fn with_aggregates(plan: LogicalPlan, calls: &[Expr]) -> Result<LogicalPlan> {
    let extended = plan.map_children(|mut input| {
        let extended = match &mut input {
            LogicalPlan::Aggregate(aggregate) => {
                for call in calls {
                    if !aggregate.aggr_expr.contains(call) {
                        aggregate.aggr_expr.push(call.clone());
                    }
                }
                input.recompute_schema()
            }
            other if !follows_grouping(other) => {
                Aggregate::try_new(Arc::new(input), Vec::new(), calls.to_vec())
                    .map(LogicalPlan::Aggregate)
            }
            LogicalPlan::Projection(hiding) => with_aggregates((*hiding.input).clone(), calls),
            _ => with_aggregates(input, calls),
        };
        extended.map(Transformed::yes)
    });
    extended?.data.recompute_schema().map_err(|_| {
        let error = Error::new("a column must be in GROUP BY or inside an aggregate");
        error
            .with_help(["an aggregate of this query's columns in a subquery groups this query"])
            .into()
    })
}
