//! The optimizer rule that takes subqueries out of a node.

use std::sync::Arc;

use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, Spans};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{
    Expr, Filter, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, binary_expr,
    lit,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use tarn_common::Error;

use super::apply::apply;
use super::extend::{Extended, as_columns_of, extend};
use super::flat::Flat;
use super::scope::{after_join, from_inside, has_subquery, is_lateral, is_subquery, outer_columns};
use super::single::is_one_row;
use crate::columns::columns_of;
use crate::operations::settled;

/// It works from the top down, so a subquery's outer columns are always those of its node's inputs.
#[derive(Debug)]
pub struct Unnester;

impl OptimizerRule for Unnester {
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
            Ok(if has_work(expr) {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        })?;
        let rewritten = match plan {
            LogicalPlan::Join(join)
                if is_lateral(&join.right) || !outer_columns(&join.right)?.is_empty() =>
            {
                lateral(join, names)?
            }
            plan if found != TreeNodeRecursion::Stop => return Ok(Transformed::no(plan)),
            LogicalPlan::Filter(filter) => {
                filtered(&filter.predicate, Arc::unwrap_or_clone(filter.input), names)?
            }
            plan => with_columns(plan, names)?,
        };
        // The optimizer goes on with the inputs, and would pass over a new top.
        Ok(Transformed::yes(self.rewrite(rewritten, config)?.data))
    }
}

fn has_work(expr: &Expr) -> bool {
    let found = expr.exists(|part| match part {
        // DataFusion's list leaves out what only a nested subquery refers to.
        Expr::ScalarSubquery(scalar) => Ok(
            !scalar.outer_ref_columns.is_empty() || !outer_columns(&scalar.subquery)?.is_empty()
        ),
        other => Ok(is_subquery(other)),
    });
    matches!(found, Ok(true))
}

/// A condition that is only an `EXISTS` or an `IN` needs no column: a join can drop the other rows.
fn filtered(predicate: &Expr, input: LogicalPlan, names: &AliasGenerator) -> Result<LogicalPlan> {
    let filter = |rows, terms: Vec<&Expr>| match conjunction(terms.into_iter().cloned()) {
        Some(condition) => Filter::try_new(condition, Arc::new(rows)).map(LogicalPlan::Filter),
        None => Ok(rows),
    };
    let (subqueries, plain): (Vec<_>, _) = split_conjunction(predicate)
        .into_iter()
        .partition(|term| has_work(term));
    let (mut rows, mut others) = (filter(input, plain)?, Vec::new());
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
                if let Some(flat) =
                    Flat::of(&subquery, names)?.filter(|flat| !flat.conditions.is_empty()) =>
            {
                rows = flat.without_repeats()?.join(
                    rows,
                    if negated {
                        JoinType::LeftAnti
                    } else {
                        JoinType::LeftSemi
                    },
                )?;
            }
            _ => others.push(term),
        }
    }
    if others.is_empty() {
        Ok(rows)
    } else {
        with_columns(filter(rows, others)?, names)
    }
}

/// The rows of `subquery` for which `value operator column` is true.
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
        settled(condition, subquery.schema())?.data,
        Arc::new(subquery.clone()),
    )
    .map(LogicalPlan::Filter)
}

fn first_column(plan: &LogicalPlan) -> Expr {
    Expr::from(plan.schema().qualified_field(0))
}

/// Gives the inputs of `plan` a column for each subquery of its expressions.
fn with_columns(plan: LogicalPlan, names: &AliasGenerator) -> Result<LogicalPlan> {
    let (columns, spellings) = (columns_of(&plan), NamePreserver::new(&plan));
    let mut inputs = Inputs {
        plans: plan.inputs().into_iter().cloned().collect(),
        names,
    };
    let plan = plan.map_expressions(|expr| {
        let name = spellings.save(&expr);
        Ok(expr
            .transform_up(|expr| inputs.replace(expr).map(Transformed::yes))?
            .update_data(|expr| name.restore(expr)))
    })?;
    let plan = plan
        .data
        .map_children(|_| Ok(Transformed::yes(inputs.plans.remove(0))))?
        .data
        .recompute_schema()?;
    match plan.schema().fields().len() == columns.len() {
        true => Ok(plan),
        false => LogicalPlanBuilder::from(plan).project(columns)?.build(),
    }
}

/// The inputs of a node, which gain columns.
struct Inputs<'a> {
    plans: Vec<LogicalPlan>,
    names: &'a AliasGenerator,
}

impl Inputs<'_> {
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
        let found = self.plans.iter_mut().find(|input| {
            columns
                .iter()
                .all(|column| input.schema().has_column(column))
        });
        let refusal =
            || Error::new("a subquery in the ON of an outer join may refer to only one side of it");
        Ok(Some(found.ok_or_else(refusal)?))
    }

    /// The value of a subquery that [`is_one_row`], or that refers to nothing outside.
    fn value(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let names = self.names;
        let Some(outer) = self.outer(subquery)? else {
            let (subquery, outer_ref_columns) = (Arc::new(subquery.clone()), Vec::new());
            return Ok(Expr::ScalarSubquery(Subquery {
                subquery,
                outer_ref_columns,
                spans: Spans::new(),
            }));
        };
        let Extended { rows, mut columns } = extend(outer, subquery, names)?
            .map_or_else(|| apply(outer, subquery, JoinType::Left, names), Ok)?;
        *outer = rows;
        Ok(columns.swap_remove(0))
    }

    fn exists(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        let names = self.names;
        if is_one_row(subquery) {
            return Ok(lit(true));
        }
        let Some((outer, mut flat)) = self.outer(subquery)?.zip(Flat::of(subquery, names)?) else {
            let first = LogicalPlanBuilder::from(subquery.clone()).limit(0, Some(1))?;
            let counted = first
                .aggregate(Vec::<Expr>::new(), [count(lit(1))])?
                .build()?;
            return Ok(self.value(&counted)?.gt(lit(0_i64)).is_true());
        };
        let outside: Vec<_> = flat
            .conditions
            .extract_if(.., |condition| !condition.any_column_refs())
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

    /// `value operator ANY (subquery)`: true if a row makes it so, else NULL if a row leaves it
    /// open.
    fn any(&mut self, value: Expr, operator: Operator, subquery: &LogicalPlan) -> Result<Expr> {
        if is_one_row(subquery) {
            let comparison = binary_expr(value, operator, self.value(subquery)?);
            return Ok(settled(comparison, &merge_schema(&Vec::from_iter(&self.plans)))?.data);
        }
        let outside = merge_schema(&Vec::from_iter(&self.plans));
        let found = self.exists(&matching(&value, operator, subquery, &outside)?)?;
        let nulls = LogicalPlanBuilder::from(subquery.clone())
            .filter(first_column(subquery).is_null())?
            .build()?;
        let open = self
            .exists(&nulls)?
            .or(value.is_null().and(self.exists(subquery)?));
        Ok(found.or(open.and(lit(ScalarValue::Boolean(None)))))
    }
}

fn lateral(join: Join, names: &AliasGenerator) -> Result<LogicalPlan> {
    let (outer, kind) = (Arc::unwrap_or_clone(join.left), join.join_type);
    if !matches!(kind, JoinType::Inner | JoinType::Left) {
        return Err(Error::new("LATERAL takes an inner, a cross or a left join").into());
    }
    let bare = Arc::unwrap_or_clone(join.right).transform_down(|plan| match plan {
        LogicalPlan::Subquery(own) => Ok(Transformed::new(
            Arc::unwrap_or_clone(own.subquery),
            true,
            TreeNodeRecursion::Stop,
        )),
        other => Ok(Transformed::no(other)),
    });
    let mut subquery = bare?.data;
    if let Some(condition) = join.filter.filter(|condition| *condition != lit(true)) {
        subquery = LogicalPlan::Filter(Filter::try_new(
            from_inside(condition, outer.schema())?,
            Arc::new(subquery),
        )?);
    }
    let is_inner = kind == JoinType::Inner;
    let Extended { rows, columns } = match Flat::of(&subquery, names)? {
        _ if (is_inner || is_one_row(&subquery))
            && let Some(extended) = extend(&outer, &subquery, names)? =>
        {
            extended
        }
        Some(flat) if is_inner => {
            let columns = flat
                .columns
                .iter()
                .cloned()
                .map(after_join)
                .collect::<Result<_>>()?;
            Extended {
                rows: flat.join(outer.clone(), kind)?,
                columns,
            }
        }
        // Computed before the join, so that they are NULL for a row without a match.
        Some(mut flat) if !flat.columns.iter().any(Expr::contains_outer) => {
            let columns = flat.compute(flat.columns.clone())?;
            Extended {
                rows: flat.join(outer.clone(), kind)?,
                columns,
            }
        }
        _ => apply(&outer, &subquery, kind, names)?,
    };
    LogicalPlanBuilder::from(rows)
        .project(
            columns_of(&outer)
                .into_iter()
                .chain(as_columns_of(&subquery, columns)),
        )?
        .build()
}
