//! Queries that Tarn plans itself: those with `USING` or `NATURAL` joins, subqueries with a
//! `LATERAL`, and `EXCEPT ALL` and `INTERSECT ALL`.
//!
//! DataFusion lets an extension plan only what follows `FROM`. So [`mark`] turns each such query
//! into `SELECT * FROM (query)`, under an alias that nobody can type.

use std::sync::Mutex;

use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::RelationPlannerContext;
use datafusion::sql::sqlparser::ast::{
    Ident, LimitClause, Offset, OffsetRows, Query, SetExpr, SetOperator, SetQuantifier, TableFactor,
};
use tarn_common::Result;
use tarn_common::threads::locked;

use crate::syntax::{derived, number, query_of, select_all, table};
use crate::workarounds::{
    has_lateral, has_using_join, plan_in_empty_scope, plan_set_operation_all, rewrite_using_joins,
};

/// The alias of a marked query. No statement can forge it, since an unquoted name has no spaces.
const MARK: &str = "own plan";
/// The prefix of a table name that stands for a plan in [`CustomPlans`], whose index follows.
const PLANNED: &str = "planned table ";

/// Wraps each part of `query` that needs a custom plan in a marked subquery.
pub fn mark(query: &mut Query, is_subquery: bool) -> Result<()> {
    let is_select = matches!(*query.body, SetExpr::Select(_));
    if let Some(inner) = mark_body(&mut query.body, is_subquery)?
        && is_select
    {
        // ORDER BY may name columns that are not selected, so it moves inside, and LIMIT with it.
        inner.order_by = query.order_by.take();
        inner.limit_clause = query.limit_clause.take();
    }
    Ok(())
}

/// Marks each part of `body` that needs a custom plan. If that is the whole of `body`, returns the
/// subquery that it was moved to.
fn mark_body(body: &mut SetExpr, is_subquery: bool) -> Result<Option<&mut Query>> {
    let needs_custom_plan = match body {
        SetExpr::Select(select) => {
            let has_using = select.from.iter_mut().any(has_using_join);
            select.into.is_none() && (has_using || is_subquery && has_lateral(select))
        }
        SetExpr::SetOperation {
            op,
            set_quantifier,
            left,
            right,
        } => {
            mark_body(left, is_subquery)?;
            mark_body(right, is_subquery)?;
            *op != SetOperator::Union && *set_quantifier == SetQuantifier::All
        }
        _ => false,
    };
    if !needs_custom_plan {
        return Ok(None);
    }

    // Put `SELECT * FROM placeholder` in its place, and then the marked subquery in the FROM.
    let inner = std::mem::replace(body, *select_all(table(Vec::<Ident>::new().into()))?.body);
    let SetExpr::Select(outer) = body else {
        return Ok(None);
    };
    outer.from[0].relation = derived(query_of(inner), Some(Ident::new(MARK)));
    match &mut outer.from[0].relation {
        TableFactor::Derived { subquery, .. } => Ok(Some(subquery)),
        _ => Ok(None),
    }
}

/// Plans the marked queries of one statement, and keeps the tables that were planned to learn their
/// columns.
#[derive(Debug, Default)]
pub struct CustomPlans(Mutex<Vec<LogicalPlan>>);

impl CustomPlans {
    /// Plans a marked query, or looks up a table that was planned before. Returns `None` for any
    /// other relation.
    pub fn plan(
        &self,
        relation: &TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Option<LogicalPlan>> {
        let unquoted = |name: &Ident| name.quote_style.is_none().then(|| name.value.clone());
        match relation {
            TableFactor::Table { name, .. } => {
                let name = name
                    .0
                    .first()
                    .and_then(|part| part.as_ident())
                    .and_then(unquoted);
                let index = name.and_then(|name| name.strip_prefix(PLANNED)?.parse::<usize>().ok());
                Ok(index.and_then(|index| locked(&self.0).get(index).cloned()))
            }
            TableFactor::Derived {
                subquery,
                alias: Some(alias),
                ..
            } if unquoted(&alias.name).as_deref() == Some(MARK) => match (*subquery.body).clone() {
                SetExpr::SetOperation {
                    op, left, right, ..
                } => {
                    let mut side =
                        |body: Box<SetExpr>| context.plan(derived(query_of(*body), None));
                    plan_set_operation_all(op, side(left)?, side(right)?)
                }
                _ => self.plan_select((**subquery).clone(), context),
            }
            .map(Some),
            _ => Ok(None),
        }
    }

    /// Plans a marked `SELECT`.
    fn plan_select(
        &self,
        mut query: Query,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        if let SetExpr::Select(select) = &mut *query.body
            && select.from.iter_mut().any(has_using_join)
        {
            rewrite_using_joins(&mut query, &mut |factor| {
                let plan = context.plan(factor.clone())?;
                let mut planned = locked(&self.0);
                *factor = table(vec![Ident::new(format!("{PLANNED}{}", planned.len()))].into());
                planned.push(plan.clone());
                Ok(plan)
            })?;
        }
        if query.order_by.is_some() {
            keep_order(&mut query);
        }
        plan_in_empty_scope(query, context)
    }
}

/// Adds `OFFSET 0`, because DataFusion drops the `ORDER BY` of a subquery that has no `LIMIT` or
/// `OFFSET`.
fn keep_order(query: &mut Query) {
    if let LimitClause::LimitOffset { offset, .. } =
        query.limit_clause.get_or_insert(LimitClause::LimitOffset {
            limit: None,
            offset: None,
            limit_by: Vec::new(),
        })
    {
        offset.get_or_insert_with(|| Offset {
            value: number(0),
            rows: OffsetRows::None,
        });
    }
}
