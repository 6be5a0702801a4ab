//! Decorrelation: takes a subquery apart into uncorrelated rows and the conditions that tie them to
//! an outer row, so that a join can compute it.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, Result};
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, ExprFunctionExt, FetchType, Filter, JoinType, Limit,
    LogicalPlan, LogicalPlanBuilder, Operator, SkipType, SortExpr, lit,
};

use super::domain::{Domain, named};
use crate::columns::columns_of;
use crate::scope::{after_join, is_subquery, outer_columns};
use crate::semantics::{Risk, risk};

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
    /// The outer rows, if a [`Domain`] may be taken from them.
    outer: Option<&'a LogicalPlan>,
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

/// Whether `condition` is an equality between an inner expression and an outer one.
fn is_key(condition: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: Operator::Eq | Operator::IsNotDistinctFrom,
        right,
    }) = condition
    else {
        return false;
    };
    [(left, right), (right, left)].iter().any(|(inner, outer)| {
        inner.any_column_refs() && !inner.contains_outer() && !outer.any_column_refs()
    })
}

/// Whether `call` is an aggregate that takes the same memory for any number of values.
fn has_small_state(call: &Expr) -> bool {
    const NAMES: [&str; 13] = [
        "avg",
        "bool_and",
        "bool_or",
        "count",
        "first_value",
        "last_value",
        "max",
        "min",
        "stddev",
        "stddev_pop",
        "sum",
        "var",
        "var_pop",
    ];
    matches!(call, Expr::AggregateFunction(call) if !call.params.distinct && NAMES.contains(&call.func.name()))
}

impl<'a> Decorrelated<'a> {
    /// Decorrelates `plan`, or returns `None` if no join can compute it.
    pub fn of(
        plan: &LogicalPlan,
        outer: Option<&'a LogicalPlan>,
        names: &'a AliasGenerator,
    ) -> Result<Option<Self>> {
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
                outer,
                names,
            }));
        }

        // Decorrelate the input, and then apply this node to the result.
        let input = match (plan, &plan.inputs()[..]) {
            (LogicalPlan::Filter(filter), _) => return Self::of_filter(filter, outer, names),
            (_, [input]) => *input,
            _ => return Ok(None),
        };
        let mut flat = or_give_up!(Self::of(input, outer, names)?);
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
    fn of_filter(
        filter: &Filter,
        outer: Option<&'a LogicalPlan>,
        names: &'a AliasGenerator,
    ) -> Result<Option<Self>> {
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
        let mut flat = or_give_up!(Self::of(
            input.as_ref().unwrap_or(&filter.input),
            outer,
            names
        )?);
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

    /// Whether any of the `chosen` conditions may fail for some pair of a row and a row of `outer`.
    pub fn any_may_fail(&self, outer: &LogicalPlan, chosen: fn(&Expr) -> bool) -> Result<bool> {
        let schema = merge_schema(&[outer, &self.rows]);
        for condition in self.conditions.iter().filter(|condition| chosen(condition)) {
            if risk(&after_join(condition.clone())?, &schema) == Risk::Invalid {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether every condition on the rows is an equality with an outer value.
    fn has_keys(&self) -> bool {
        self.conditions
            .iter()
            .all(|condition| !condition.any_column_refs() || is_key(condition))
    }

    /// Computes the correlation keys: columns such that each outer row matches the rows with one
    /// value of them. `operands` are made free of outer columns. Returns `None` if that takes a
    /// domain, and there is none.
    fn keys(&mut self, operands: Vec<&mut Expr>) -> Result<Option<Vec<Expr>>> {
        if !self.has_keys() || operands.iter().any(|expr| expr.contains_outer()) {
            or_give_up!(self.join_domain(operands)?);
        }

        let mut keys = Vec::new();
        let mut conditions = std::mem::take(&mut self.conditions);
        for condition in conditions.iter_mut().filter(|condition| is_key(condition)) {
            if let Expr::BinaryExpr(equality) = condition {
                // Put the inner side on the left.
                if equality.left.contains_outer() {
                    std::mem::swap(&mut equality.left, &mut equality.right);
                }
                *equality.left = self.compute(vec![(*equality.left).clone()])?.swap_remove(0);
                keys.push((*equality.left).clone());
            }
        }
        self.conditions = conditions;
        Ok(Some(keys))
    }

    /// Joins the rows with the domain of the conditions and `operands`, which then use its columns.
    fn join_domain(&mut self, mut operands: Vec<&mut Expr>) -> Result<Option<()>> {
        // The join would compute its keys for all rows, before the conditions that guard them.
        let outer = or_give_up!(self.outer);
        if self.any_may_fail(outer, is_key)? {
            return Ok(None);
        }
        let exprs = self
            .conditions
            .iter()
            .chain(operands.iter().map(|expr| &**expr));
        let domain = or_give_up!(Domain::of(exprs, outer, self.names)?);
        for expr in operands
            .iter_mut()
            .map(|expr| &mut **expr)
            .chain(&mut self.conditions)
        {
            domain.substitute(expr)?;
        }
        let conditions = std::mem::replace(&mut self.conditions, domain.conditions);
        self.rows = LogicalPlanBuilder::from(domain.rows)
            .join_on(
                self.rows.clone(),
                JoinType::Inner,
                [conjunction(conditions).unwrap_or(lit(true))],
            )?
            .build()?;
        Ok(Some(()))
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
    fn grouped(mut self, mut groups: Vec<Expr>, mut aggregates: Vec<Expr>) -> Result<Option<Self>> {
        // An aggregate that keeps its values would keep those of all pairs of rows, unless an equality
        // makes them few. And it may need an argument to be a constant.
        let has_equality = self.conditions.iter().any(is_key);
        if !aggregates
            .iter()
            .all(|call| has_small_state(call) || has_equality && !call.contains_outer())
        {
            self.outer = None;
        }
        let keys = or_give_up!(self.keys(groups.iter_mut().chain(&mut aggregates).collect())?);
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
        // The first value takes no sort of the pairs that a domain makes. The value is computed for
        // every pair, so it must not be one that could fail on a row which the limit leaves out.
        if let ([value], (0, Some(1)), false) = (&self.columns[..], (skip, fetch), self.has_keys())
            && (!self.order.is_empty() || risk(value, self.rows.schema()) != Risk::Invalid)
        {
            let first = first_value(value.clone(), self.order.clone());
            return self.grouped(Vec::new(), vec![first]);
        }

        // Without an equality, all pairs of rows would be sorted to keep a few.
        if !self.conditions.iter().any(is_key) {
            self.outer = None;
        }
        let mut order = self.order.clone();
        let keys = or_give_up!(self.keys(order.iter_mut().map(|key| &mut key.expr).collect())?);
        let numbering = row_number().partition_by(keys).order_by(order).build()?;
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
