//! A subquery taken apart into rows that are the same for every outer row, and what picks among
//! them.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Filter, JoinType, Limit, LogicalPlan,
    LogicalPlanBuilder, Operator, SkipType, SortExpr, ident, lit,
};

use super::scope::{after_join, is_subquery, outer_columns};
use crate::columns::columns_of;

/// Leaves the function with `Ok(None)`, which says that the shape is not one that a join can
/// compute.
macro_rules! or_give_up {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}
pub(super) use or_give_up;

/// Its expressions are over the columns of `rows`, and outer columns.
pub struct Flat<'a> {
    /// Its columns have names that no other part of the plan has.
    pub rows: LogicalPlan,
    /// What the subquery's rows meet.
    pub conditions: Vec<Expr>,
    /// The subquery's columns.
    pub columns: Vec<Expr>,
    order: Vec<SortExpr>,
    names: &'a AliasGenerator,
}

/// `exprs`, which are written for `schema`, with `columns` in the place of its columns. `None` if
/// one cannot move out of its subquery.
pub fn inlined<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    schema: &DFSchema,
    columns: &[Expr],
) -> Result<Option<Vec<Expr>>> {
    let inline = |expr: &Expr| {
        if expr.is_volatile()
            || expr.exists(|part| Ok(is_subquery(part) || matches!(part, Expr::GroupingSet(_))))?
        {
            return Ok(None);
        }
        let replaced = expr
            .clone()
            .unalias_nested()
            .data
            .transform_up(|expr| match expr {
                Expr::Column(column) => Ok(Transformed::yes(
                    columns[schema.index_of_column(&column)?].clone(),
                )),
                other => Ok(Transformed::no(other)),
            });
        Ok(Some(replaced?.data))
    };
    exprs.into_iter().map(inline).collect()
}

/// `exprs` under new names, and the columns that they make.
pub fn named(exprs: Vec<Expr>, names: &AliasGenerator) -> (Vec<Expr>, Vec<Expr>) {
    let name = |expr: Expr| {
        let name = names.next("#subquery");
        (expr.alias(&name), ident(name))
    };
    exprs.into_iter().map(name).unzip()
}

impl<'a> Flat<'a> {
    pub fn of(plan: &LogicalPlan, names: &'a AliasGenerator) -> Result<Option<Self>> {
        if outer_columns(plan)?.is_empty() {
            let (renamed, columns) = named(columns_of(plan), names);
            let rows = LogicalPlanBuilder::from(plan.clone())
                .project(renamed)?
                .build()?;
            return Ok(Some(Self {
                rows,
                conditions: Vec::new(),
                columns,
                order: Vec::new(),
                names,
            }));
        }
        let input = match (plan, &plan.inputs()[..]) {
            (LogicalPlan::Filter(filter), _) => return Self::of_filter(filter, names),
            (_, [input]) => *input,
            _ => return Ok(None),
        };
        let mut flat = or_give_up!(Self::of(input, names)?);
        match plan {
            LogicalPlan::SubqueryAlias(_) => {}
            LogicalPlan::Projection(projection) => {
                flat.columns =
                    or_give_up!(inlined(&projection.expr, input.schema(), &flat.columns)?);
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                let keys = or_give_up!(inlined(
                    sort.expr.iter().map(|key| &key.expr),
                    input.schema(),
                    &flat.columns
                )?);
                flat.order = sort
                    .expr
                    .iter()
                    .zip(keys)
                    .map(|(key, expr)| key.with_expr(expr))
                    .collect();
            }
            LogicalPlan::Limit(limit) => return flat.limited(limit),
            LogicalPlan::Distinct(Distinct::All(_)) => {
                let columns = flat.columns.clone();
                return flat.grouped(columns, Vec::new());
            }
            LogicalPlan::Aggregate(aggregate) if !aggregate.group_expr.is_empty() => {
                return flat.aggregated(aggregate);
            }
            _ => return Ok(None),
        }
        Ok(Some(flat))
    }

    fn of_filter(filter: &Filter, names: &'a AliasGenerator) -> Result<Option<Self>> {
        let filtered = |rows: &LogicalPlan, term: Expr| {
            Filter::try_new(term, Arc::new(rows.clone())).map(LogicalPlan::Filter)
        };
        // A term that refers to nothing outside stays where it is, so it may hold subqueries of its
        // own.
        let (mut staying, mut moving) = (Vec::new(), Vec::new());
        for term in split_conjunction(&filter.predicate) {
            match outer_columns(&filtered(&filter.input, term.clone())?)?.is_empty() {
                true => staying.push(term.clone()),
                false => moving.push(term),
            }
        }
        let input = conjunction(staying)
            .map(|terms| filtered(&filter.input, terms))
            .transpose()?;
        let mut flat = or_give_up!(Self::of(input.as_ref().unwrap_or(&filter.input), names)?);
        for term in or_give_up!(inlined(moving, filter.input.schema(), &flat.columns)?) {
            match term.contains_outer() {
                true => flat.conditions.push(term),
                false => flat.rows = filtered(&flat.rows, term)?,
            }
        }
        Ok(Some(flat))
    }

    /// Adds `exprs` to the rows, and returns their columns.
    pub fn compute(&mut self, exprs: Vec<Expr>) -> Result<Vec<Expr>> {
        let (added, columns) = named(exprs, self.names);
        let all = columns_of(&self.rows).into_iter().chain(added);
        self.rows = LogicalPlanBuilder::from(self.rows.clone())
            .project(all)?
            .build()?;
        Ok(columns)
    }

    /// Columns such that each outer row sees the rows with one value of them. `None` unless the
    /// conditions on the rows are equalities.
    fn keys(&mut self) -> Result<Option<Vec<Expr>>> {
        let (mut keys, mut conditions) = (Vec::new(), std::mem::take(&mut self.conditions));
        for condition in conditions
            .iter_mut()
            .filter(|condition| condition.any_column_refs())
        {
            let Expr::BinaryExpr(equality) = condition else {
                return Ok(None);
            };
            if equality.left.contains_outer() {
                std::mem::swap(&mut equality.left, &mut equality.right);
            }
            let is_key = !equality.left.contains_outer() && !equality.right.any_column_refs();
            if !is_key || !matches!(equality.op, Operator::Eq | Operator::IsNotDistinctFrom) {
                return Ok(None);
            }
            *equality.left = self.compute(vec![(*equality.left).clone()])?.swap_remove(0);
            keys.push((*equality.left).clone());
        }
        self.conditions = conditions;
        Ok(Some(keys))
    }

    /// With no `GROUP BY`, an outer row that sees no rows gets no total.
    pub fn aggregated(self, aggregate: &Aggregate) -> Result<Option<Self>> {
        let inline = |exprs| inlined(exprs, aggregate.input.schema(), &self.columns);
        let (groups, totals) = (
            or_give_up!(inline(&aggregate.group_expr)?),
            or_give_up!(inline(&aggregate.aggr_expr)?),
        );
        self.grouped(groups, totals)
    }

    fn grouped(mut self, groups: Vec<Expr>, totals: Vec<Expr>) -> Result<Option<Self>> {
        if groups.iter().chain(&totals).any(Expr::contains_outer) {
            return Ok(None);
        }
        let (keys, groups) = (or_give_up!(self.keys()?), self.compute(groups)?);
        let (totals, columns) = named(totals, self.names);
        let rows = LogicalPlanBuilder::from(self.rows)
            .aggregate(keys.iter().chain(&groups).cloned(), totals)?
            .build()?;
        Ok(Some(Self {
            rows,
            columns: [groups, columns].concat(),
            order: Vec::new(),
            ..self
        }))
    }

    fn limited(mut self, limit: &Limit) -> Result<Option<Self>> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Ok(None);
        };
        if self.order.iter().any(|key| key.expr.contains_outer()) {
            return Ok(None);
        }
        let numbering = row_number()
            .partition_by(or_give_up!(self.keys()?))
            .order_by(self.order.clone())
            .build()?;
        let (numbering, mut number) = named(vec![numbering], self.names);
        let last = fetch.map_or(u64::MAX, |fetch| skip.saturating_add(fetch) as u64);
        let kept = number
            .swap_remove(0)
            .between(lit(skip as u64 + 1), lit(last));
        let rows = LogicalPlanBuilder::from(self.rows)
            .window(numbering)?
            .filter(kept)?
            .build()?;
        Ok(Some(Self { rows, ..self }))
    }

    /// For a test of whether there is a row: only one of those that the conditions cannot tell
    /// apart. A join goes through every pair that matches, even where one would do.
    pub fn without_repeats(self) -> Result<Self> {
        let used = BTreeSet::from_iter(self.conditions.iter().flat_map(Expr::column_refs));
        // Not all of these can be grouped by.
        if used.iter().any(|&column| {
            self.rows
                .schema()
                .data_type(column)
                .is_ok_and(DataType::is_nested)
        }) {
            return Ok(self);
        }
        let rows = LogicalPlanBuilder::from(self.rows);
        let rows = match used.is_empty() {
            true => rows.limit(0, Some(1)),
            false => rows.aggregate(
                used.into_iter().cloned().map(Expr::Column),
                Vec::<Expr>::new(),
            ),
        };
        Ok(Self {
            rows: rows?.build()?,
            columns: Vec::new(),
            order: Vec::new(),
            ..self
        })
    }

    /// Joins `outer` with the rows that each of its own sees.
    pub fn join(self, outer: LogicalPlan, kind: JoinType) -> Result<LogicalPlan> {
        let condition = after_join(conjunction(self.conditions).unwrap_or(lit(true)))?;
        LogicalPlanBuilder::from(outer)
            .join_on(self.rows, kind, [condition])?
            .build()
    }
}
