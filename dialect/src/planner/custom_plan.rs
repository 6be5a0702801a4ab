//! Queries that Tarn plans itself: those that join by name, and `EXCEPT ALL` and `INTERSECT ALL`.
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
use crate::workarounds::{joins_by_name, with_copies, write_out};

/// Without quotes, a name cannot hold a space.
const MARK: &str = "own plan";
const PLANNED: &str = "planned table ";

pub fn mark(query: &mut Query) -> Result<()> {
    let is_select = matches!(*query.body, SetExpr::Select(_));
    if let Some(inner) = marked(&mut query.body)?.filter(|_| is_select) {
        // These may name columns that are not selected.
        inner.order_by = query.order_by.take();
        inner.limit_clause = query.limit_clause.take();
    }
    Ok(())
}

/// Marks each part of `body` that needs it. If that is the whole, returns its new query.
fn marked(body: &mut SetExpr) -> Result<Option<&mut Query>> {
    let is_own = match body {
        SetExpr::Select(select) => {
            select.into.is_none() && select.from.iter_mut().any(joins_by_name)
        }
        SetExpr::SetOperation {
            op,
            set_quantifier,
            left,
            right,
        } => {
            marked(left)?;
            marked(right)?;
            *op != SetOperator::Union && *set_quantifier == SetQuantifier::All
        }
        _ => false,
    };
    if !is_own {
        return Ok(None);
    }
    let inner = std::mem::replace(body, *select_all(table(Vec::<Ident>::new().into()))?.body);
    let SetExpr::Select(outer) = body else {
        return Ok(None);
    };
    outer.from[0].relation = derived(query_of(inner), Some(Ident::new(MARK)));
    Ok(
        if let TableFactor::Derived { subquery, .. } = &mut outer.from[0].relation {
            Some(subquery)
        } else {
            None
        },
    )
}

/// The tables of one statement that were planned to learn their columns.
#[derive(Debug, Default)]
pub struct OwnPlans(Mutex<Vec<LogicalPlan>>);

impl OwnPlans {
    /// `None` for any other relation.
    pub fn plan(
        &self,
        relation: &TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Option<LogicalPlan>> {
        let bare = |name: &Ident| name.quote_style.is_none().then(|| name.value.clone());
        match relation {
            TableFactor::Table { name, .. } => {
                let name = name
                    .0
                    .first()
                    .and_then(|part| part.as_ident())
                    .and_then(bare);
                let place = name.and_then(|name| name.strip_prefix(PLANNED)?.parse::<usize>().ok());
                Ok(place.and_then(|place| locked(&self.0).get(place).cloned()))
            }
            TableFactor::Derived {
                subquery,
                alias: Some(alias),
                ..
            } if bare(&alias.name).as_deref() == Some(MARK) => match (*subquery.body).clone() {
                SetExpr::SetOperation {
                    op, left, right, ..
                } => {
                    let mut side =
                        |body: Box<SetExpr>| context.plan(derived(query_of(*body), None));
                    with_copies(op, side(left)?, side(right)?)
                }
                _ => self.by_name((**subquery).clone(), context),
            }
            .map(Some),
            _ => Ok(None),
        }
    }

    fn by_name(
        &self,
        mut query: Query,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<LogicalPlan> {
        write_out(&mut query, &mut |factor| {
            let plan = context.plan(factor.clone())?;
            let mut planned = locked(&self.0);
            *factor = table(vec![Ident::new(format!("{PLANNED}{}", planned.len()))].into());
            planned.push(plan.clone());
            Ok(plan)
        })?;
        if query.order_by.is_some() {
            keep_order(&mut query);
        }
        Ok(context.plan(derived(query, None))?)
    }
}

/// DataFusion drops the `ORDER BY` of a subquery that has no `LIMIT` or `OFFSET`.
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
