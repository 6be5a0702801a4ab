//! The optimizer rule that replaces the subqueries of a node with joins.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, Spans};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{
    Expr, Filter, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr, lit,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use tarn_common::Error;

use super::extend::{Extended, extend};
use super::flat::Decorrelated;
use super::lateral::unnest_lateral;
use super::method::{JoinMethod, join_or_apply};
use super::place::both_sides;
use super::single::is_one_row;
use crate::columns::columns_of;
use crate::operations::rewrite_operation;
use crate::rewrite::with_only;
use crate::scope::{after_join, from_inside, has_subquery, is_lateral, is_subquery, outer_columns};
use crate::semantics::{Risk, SharedRows, risk};

/// Unnests subqueries. It works from the top down, so the outer columns of a subquery always belong
/// to the inputs of the node that holds it.
#[derive(Debug)]
pub struct UnnestSubqueries;

impl OptimizerRule for UnnestSubqueries {
    fn name(&self) -> &str {
        "unnest_subqueries"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let names = config.alias_generator();
        let found = plan.apply_expressions(|expr| {
            Ok(if needs_unnesting(expr) {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        })?;
        let rewritten = match plan {
            LogicalPlan::Join(join)
                if is_lateral(&join.right) || !outer_columns(&join.right)?.is_empty() =>
            {
                unnest_lateral(join, names)?
            }
            plan if found != TreeNodeRecursion::Stop => return Ok(Transformed::no(plan)),
            LogicalPlan::Filter(filter) => {
                unnest_filter(&filter.predicate, Arc::unwrap_or_clone(filter.input), names)?
            }
            plan => unnest_as_columns(plan, names)?,
        };

        // The optimizer continues with the inputs and would skip the new top node, which may have
        // subqueries left.
        Ok(Transformed::yes(self.rewrite(rewritten, config)?.data))
    }
}

/// Whether `expr` holds any subquery other than an uncorrelated scalar one, which DataFusion
/// handles.
fn needs_unnesting(expr: &Expr) -> bool {
    let found = expr.exists(|part| match part {
        // DataFusion's list leaves out the outer columns that only a nested subquery refers to.
        Expr::ScalarSubquery(scalar) => Ok(
            !scalar.outer_ref_columns.is_empty() || !outer_columns(&scalar.subquery)?.is_empty()
        ),
        other => Ok(is_subquery(other)),
    });
    matches!(found, Ok(true))
}

/// Unnests the subqueries of a filter. A term that is only an `EXISTS` or an `IN` needs no column,
/// because a semi join or an anti join can drop the other rows.
fn unnest_filter(
    predicate: &Expr,
    input: LogicalPlan,
    names: &AliasGenerator,
) -> Result<LogicalPlan> {
    let filter = |rows, terms: Vec<&Expr>| match conjunction(terms.into_iter().cloned()) {
        Some(condition) => Filter::try_new(condition, Arc::new(rows)).map(LogicalPlan::Filter),
        None => Ok(rows),
    };

    // Apply the terms without subqueries first, so that the joins see fewer rows. One that may
    // fail waits for the subqueries before it, which may be its guards.
    let mut follows_subquery = false;
    let (subqueries, plain): (Vec<_>, _) =
        split_conjunction(predicate).into_iter().partition(|term| {
            let has_subquery = needs_unnesting(term);
            follows_subquery |= has_subquery;
            has_subquery || follows_subquery && risk(term, input.schema()) == Risk::Invalid
        });
    let mut rows = filter(input, plain)?;

    // Turn each term into a join if its shape allows, and leave the others to get columns.
    let mut others = Vec::new();
    for term in subqueries {
        let test = match term {
            Expr::Exists(Exists { subquery, negated }) => {
                Some(((*subquery.subquery).clone(), *negated))
            }
            Expr::InSubquery(InSubquery {
                expr,
                subquery,
                negated: false,
            }) if !has_subquery(expr) => Some((
                matching(expr, Operator::Eq, &subquery.subquery, rows.schema())?,
                false,
            )),
            _ => None,
        };
        match test {
            Some((subquery, negated))
                if let Some(flat) = Decorrelated::of(&subquery, None, names)?
                    .filter(|flat| !flat.conditions.is_empty()) =>
            {
                let kind = if negated {
                    JoinType::LeftAnti
                } else {
                    JoinType::LeftSemi
                };
                rows = flat.without_repeats()?.join(rows, kind)?;
            }
            _ => others.push(term),
        }
    }
    if others.is_empty() {
        Ok(rows)
    } else {
        unnest_as_columns(filter(rows, others)?, names)
    }
}

/// The rows of `subquery` for which `value operator column` is true, where `column` is its first.
/// `value` is an expression over `outside`.
fn matching(
    value: &Expr,
    operator: Operator,
    subquery: &LogicalPlan,
    outside: &DFSchema,
) -> Result<LogicalPlan> {
    let condition = binary_expr(
        from_inside(value.clone(), outside)?,
        operator,
        first_column(subquery),
    );
    Filter::try_new(
        rewrite_operation(condition, subquery.schema())?.data,
        Arc::new(subquery.clone()),
    )
    .map(LogicalPlan::Filter)
}

fn first_column(plan: &LogicalPlan) -> Expr {
    Expr::from(plan.schema().qualified_field(0))
}

/// Replaces each subquery in the expressions of `plan` with a column that is added to an input.
fn unnest_as_columns(plan: LogicalPlan, names: &AliasGenerator) -> Result<LogicalPlan> {
    let columns = columns_of(&plan);
    let preserver = NamePreserver::new(&plan);
    let mut inputs = NodeInputs {
        plans: plan.inputs().into_iter().cloned().collect(),
        names,
    };
    let plan = plan.map_expressions(|expr| {
        let name = preserver.save(&expr);
        Ok(expr
            .transform_up(|expr| inputs.replace(expr).map(Transformed::yes))?
            .update_data(|expr| name.restore(expr)))
    })?;
    let plan = plan
        .data
        .map_children(|_| Ok(Transformed::yes(inputs.plans.remove(0))))?
        .data
        .recompute_schema()?;
    with_only(plan, columns)
}

/// The inputs of a node, which gain a column for each subquery that is replaced.
struct NodeInputs<'a> {
    plans: Vec<LogicalPlan>,
    names: &'a AliasGenerator,
}

impl NodeInputs<'_> {
    /// If `expr` is a subquery, returns an expression over the inputs that has its value.
    fn replace(&mut self, expr: Expr) -> Result<Expr> {
        let (found, negated) = match expr {
            Expr::ScalarSubquery(scalar) => return self.value(&scalar.subquery),
            Expr::Exists(Exists { subquery, negated }) => {
                (self.exists(&subquery.subquery)?, negated)
            }
            Expr::InSubquery(InSubquery {
                expr,
                subquery,
                negated,
            }) => (self.any(*expr, Operator::Eq, &subquery.subquery)?, negated),
            Expr::SetComparison(SetComparison {
                expr,
                subquery,
                op,
                quantifier,
            }) => match (quantifier, op.negate()) {
                (SetQuantifier::Any, _) => (self.any(*expr, op, &subquery.subquery)?, false),
                // `x < ALL (q)` is `NOT (x >= ANY (q))`.
                (SetQuantifier::All, Some(opposite)) => {
                    (self.any(*expr, opposite, &subquery.subquery)?, true)
                }
                (SetQuantifier::All, None) => {
                    return Err(Error::new(format!("ALL cannot follow {op}")).into());
                }
            },
            other => return Ok(other),
        };
        Ok(if negated { !found } else { found })
    }

    /// The input that `subquery` refers to, if it refers to any.
    fn outer(&mut self, subquery: &LogicalPlan) -> Result<Option<&mut LogicalPlan>> {
        let columns = outer_columns(subquery)?;
        if columns.is_empty() {
            return Ok(None);
        }
        let is_join = self.plans.len() > 1;
        let found = self.plans.iter_mut().find(|input| {
            columns
                .iter()
                .all(|column| input.schema().has_column(column))
        });
        match found {
            Some(input) => Ok(Some(input)),
            None if is_join => Err(both_sides().into()),
            None => {
                let error = Error::new("a subquery refers to a column that this clause cannot see");
                let help = "after GROUP BY use its keys, and in ORDER BY select the column too";
                Err(error.with_help([help]).into())
            }
        }
    }

    /// The value of a subquery that [`is_one_row`], or that refers to nothing outside.
    fn value(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let names = self.names;
        let Some(outer) = self.outer(subquery)? else {
            return Ok(Expr::ScalarSubquery(Subquery {
                subquery: Arc::new(subquery.clone()),
                outer_ref_columns: Vec::new(),
                spans: Spans::new(),
            }));
        };
        let as_join: JoinMethod = &|outer, values| extend(outer, subquery, values, names);
        let Extended { rows, mut columns } =
            join_or_apply(outer, subquery, JoinType::Left, as_join, names)?;
        *outer = rows;
        Ok(columns.swap_remove(0))
    }

    /// An expression for `EXISTS (subquery)`.
    fn exists(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let names = self.names;
        if is_one_row(subquery) {
            return Ok(lit(true));
        }

        // A subquery that is uncorrelated, or that no join can compute, becomes a count of its
        // first row.
        let Some((outer, mut flat)) = self
            .outer(subquery)?
            .zip(Decorrelated::of(subquery, None, names)?)
        else {
            let first = LogicalPlanBuilder::from(subquery.clone()).limit(0, Some(1))?;
            let counted = first
                .aggregate(Vec::<Expr>::new(), [count(lit(1))])?
                .build()?;
            return Ok(self.value(&counted)?.gt(lit(0_i64)).is_true());
        };

        // A condition on outer columns alone is tested after the join, unless it may guard another. The
        // others go into a mark join, which adds a column that says whether a row matched.
        let needs_guards = flat.any_may_fail(outer, Expr::any_column_refs)?;
        let outside: Vec<_> = flat
            .conditions
            .extract_if(.., |condition| {
                !needs_guards && !condition.any_column_refs()
            })
            .collect();
        let found = if flat.conditions.is_empty() {
            self.exists(&flat.rows)?
        } else {
            flat = flat.without_repeats()?;
            // The mark takes the qualifier of the join's right side.
            let qualifier = names.next("#exists");
            flat.rows = LogicalPlanBuilder::from(flat.rows)
                .alias(qualifier.as_str())?
                .build()?;
            *outer = flat.join(outer.clone(), JoinType::LeftMark)?;
            Expr::Column(Column::new(Some(qualifier), "mark"))
        };
        outside.into_iter().try_fold(found, |found, condition| {
            Ok(found.and(after_join(condition)?.is_true()))
        })
    }

    /// An expression for `value operator ANY (subquery)`. It is true if the comparison is true for
    /// some row, else NULL if it is NULL for some row, and else false.
    fn any(&mut self, value: Expr, operator: Operator, subquery: &LogicalPlan) -> Result<Expr> {
        if is_one_row(subquery) {
            let comparison = binary_expr(value, operator, self.value(subquery)?);
            return Ok(
                rewrite_operation(comparison, &merge_schema(&Vec::from_iter(&self.plans)))?.data,
            );
        }

        // The subquery is read three times, and must have the same rows each time.
        let subquery = &SharedRows::default().share(subquery.clone())?;
        let outside = merge_schema(&Vec::from_iter(&self.plans));
        let found = self.exists(&matching(&value, operator, subquery, &outside)?)?;

        // A comparison is NULL if the subquery has a NULL, or if `value` is NULL and there is a
        // row.
        let nulls = LogicalPlanBuilder::from(subquery.clone())
            .filter(first_column(subquery).is_null())?
            .build()?;
        let is_unknown = self
            .exists(&nulls)?
            .or(value.is_null().and(self.exists(subquery)?));
        Ok(found.or(is_unknown.and(lit(ScalarValue::Boolean(None)))))
    }
}
