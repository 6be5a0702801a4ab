//! Decorrelation: takes a subquery apart into uncorrelated rows and the conditions that tie them to
//! an outer row, so that a join can compute it.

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

use crate::columns::columns_of;
use crate::scope::{after_join, is_subquery, outer_columns};

/// Unwraps an `Option`, or else returns `Ok(None)`, which says that no join can compute a subquery
/// of this shape.
macro_rules! or_give_up {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}
pub(super) use or_give_up;

/// A decorrelated subquery. Its expressions may refer to the columns of `rows` and to outer
/// columns.
pub struct Decorrelated<'a> {
    /// The uncorrelated rows. Their columns have names that no other part of the plan has.
    pub rows: LogicalPlan,
    /// The correlated conditions, which select the rows that belong to an outer row.
    pub conditions: Vec<Expr>,
    /// The subquery's columns.
    pub columns: Vec<Expr>,
    /// The subquery's `ORDER BY`, which matters only to a `LIMIT` above it.
    order: Vec<SortExpr>,
    names: &'a AliasGenerator,
}

/// Rewrites `exprs` with `columns` substituted for the columns of `schema`. Returns `None` if one
/// of them cannot move out of its subquery, because it is volatile or holds a subquery or a
/// grouping set.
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

/// Gives each of `exprs` a unique alias. Returns the aliased expressions, and references to the
/// columns that they make.
pub fn named(exprs: Vec<Expr>, names: &AliasGenerator) -> (Vec<Expr>, Vec<Expr>) {
    let name = |expr: Expr| {
        let name = names.next("#subquery");
        (expr.alias(&name), ident(name))
    };
    exprs.into_iter().map(name).unzip()
}

impl<'a> Decorrelated<'a> {
    /// Decorrelates `plan`, or returns `None` if no join can compute it.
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

        // Decorrelate the input, and then apply this node to the result.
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

    /// Decorrelates a filter, whose correlated terms become conditions.
    fn of_filter(filter: &Filter, names: &'a AliasGenerator) -> Result<Option<Self>> {
        let filtered = |rows: &LogicalPlan, term: Expr| {
            Filter::try_new(term, Arc::new(rows.clone())).map(LogicalPlan::Filter)
        };

        // An uncorrelated term stays where it is, so it may hold subqueries of its own.
        let mut uncorrelated = Vec::new();
        let mut correlated = Vec::new();
        for term in split_conjunction(&filter.predicate) {
            if outer_columns(&filtered(&filter.input, term.clone())?)?.is_empty() {
                uncorrelated.push(term.clone());
            } else {
                correlated.push(term);
            }
        }
        let input = conjunction(uncorrelated)
            .map(|terms| filtered(&filter.input, terms))
            .transpose()?;
        let mut flat = or_give_up!(Self::of(input.as_ref().unwrap_or(&filter.input), names)?);
        for term in or_give_up!(inlined(correlated, filter.input.schema(), &flat.columns)?) {
            if term.contains_outer() {
                flat.conditions.push(term);
            } else {
                flat.rows = filtered(&flat.rows, term)?;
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

    /// Computes the correlation keys: columns such that each outer row matches the rows with one
    /// value of them. Returns `None` unless every condition on the rows is an equality between an
    /// inner expression and an outer one.
    fn keys(&mut self) -> Result<Option<Vec<Expr>>> {
        let mut keys = Vec::new();
        let mut conditions = std::mem::take(&mut self.conditions);
        for condition in conditions
            .iter_mut()
            .filter(|condition| condition.any_column_refs())
        {
            let Expr::BinaryExpr(equality) = condition else {
                return Ok(None);
            };

            // Put the inner side on the left.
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

    /// Applies `aggregate` separately for each value of the correlation keys. An outer row that
    /// matches no rows gets no result, even without `GROUP BY`, so the caller must supply one.
    pub fn aggregated(self, aggregate: &Aggregate) -> Result<Option<Self>> {
        let inline = |exprs| inlined(exprs, aggregate.input.schema(), &self.columns);
        let groups = or_give_up!(inline(&aggregate.group_expr)?);
        let aggregates = or_give_up!(inline(&aggregate.aggr_expr)?);
        self.grouped(groups, aggregates)
    }

    /// Groups the rows by the correlation keys and `groups`, and computes `aggregates`.
    fn grouped(mut self, groups: Vec<Expr>, aggregates: Vec<Expr>) -> Result<Option<Self>> {
        if groups.iter().chain(&aggregates).any(Expr::contains_outer) {
            return Ok(None);
        }
        let keys = or_give_up!(self.keys()?);
        let groups = self.compute(groups)?;
        let (aggregates, columns) = named(aggregates, self.names);
        let rows = LogicalPlanBuilder::from(self.rows)
            .aggregate(keys.iter().chain(&groups).cloned(), aggregates)?
            .build()?;
        Ok(Some(Self {
            rows,
            columns: [groups, columns].concat(),
            order: Vec::new(),
            ..self
        }))
    }

    /// Applies `limit` separately for each value of the correlation keys, by numbering the rows.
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

    /// Keeps one of each set of rows that the conditions cannot tell apart, for `EXISTS`. A join
    /// visits every pair that matches, even where one would do.
    pub fn without_repeats(self) -> Result<Self> {
        let used = BTreeSet::from_iter(self.conditions.iter().flat_map(Expr::column_refs));

        // Not every nested type can be a grouping key.
        if used.iter().any(|&column| {
            self.rows
                .schema()
                .data_type(column)
                .is_ok_and(DataType::is_nested)
        }) {
            return Ok(self);
        }
        let rows = LogicalPlanBuilder::from(self.rows);
        let rows = if used.is_empty() {
            rows.limit(0, Some(1))
        } else {
            rows.aggregate(
                used.into_iter().cloned().map(Expr::Column),
                Vec::<Expr>::new(),
            )
        };
        Ok(Self {
            rows: rows?.build()?,
            columns: Vec::new(),
            order: Vec::new(),
            ..self
        })
    }

    /// Joins `outer` with the rows, on the conditions.
    pub fn join(self, outer: LogicalPlan, kind: JoinType) -> Result<LogicalPlan> {
        let condition = after_join(conjunction(self.conditions).unwrap_or(lit(true)))?;
        LogicalPlanBuilder::from(outer)
            .join_on(self.rows, kind, [condition])?
            .build()
    }
}
