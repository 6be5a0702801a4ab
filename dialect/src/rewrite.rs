//! Rewrites of a plan's expressions in which each column keeps its name, by which the nodes above
//! refer to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeContainer, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, merge_schema};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection,
};

use crate::columns::columns_of;

/// Applies `rule` to every expression of `plan` and of its subqueries, from the leaves up.
pub fn rewrite(
    plan: LogicalPlan,
    rule: impl Fn(Expr, &DFSchema) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|plan| {
        // The types of VALUES are fixed before any rule runs, so no rewrite may change them.
        let keeps_types = matches!(plan, LogicalPlan::Values(_));
        let schema = match &plan.inputs()[..] {
            // A scan's filters are its provider's to read.
            [] if !keeps_types => return Ok(Transformed::no(plan)),
            [input] => Arc::clone(input.schema()),
            inputs => Arc::new(merge_schema(inputs)),
        };
        map_columns(plan, &mut |expr| {
            let before = keeps_types.then(|| expr.clone());
            let rewritten = expr.transform_up(|expr| rule(expr, &schema))?;
            match before {
                Some(before)
                    if rewritten.transformed
                        && rewritten.data.get_type(&schema)? != before.get_type(&schema)? =>
                {
                    Ok(Transformed::no(before))
                }
                _ => Ok(rewritten),
            }
        })
    })
}

/// Applies `rule` to each whole expression of one node.
pub fn map_columns(
    plan: LogicalPlan,
    rule: &mut dyn FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    let mut named = |expr: Expr| {
        let name = names.save(&expr);
        let mut rewritten = rule(expr)?.update_data(|expr| name.restore(expr));
        rewritten.tnr = TreeNodeRecursion::Continue;
        Ok(rewritten)
    };
    // Each member of a grouping set is a column with a name to keep.
    plan.map_expressions(|expr| {
        if let Expr::GroupingSet(_) = expr {
            expr.map_children(&mut named)
        } else {
            named(expr)
        }
    })
}

/// Columns that are computed in projections below a node, to stand for parts of its expressions.
pub struct Hoisted {
    /// For each input of the node, the expressions to compute and their columns' names.
    added: Vec<Vec<(Expr, String)>>,
}

impl Hoisted {
    /// A column that has the value of `expr`, computed on the input at this index.
    pub fn column(&mut self, input: usize, expr: Expr) -> Expr {
        // An analyzer has no generator of names, and a plan may be analyzed more than once.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let added = &mut self.added[input];
        let same = added.iter().find(|(other, _)| *other == expr);
        let name = match same.filter(|_| !expr.is_volatile()) {
            Some((_, name)) => name.clone(),
            None => {
                let name = format!("#value{}", NEXT.fetch_add(1, Ordering::Relaxed));
                added.push((expr, name.clone()));
                name
            }
        };
        Expr::Column(Column::new_unqualified(name))
    }
}

/// Applies `rule` to each whole expression of one node, and computes the columns that it asks for.
pub fn hoist(
    plan: LogicalPlan,
    rule: &mut dyn FnMut(Expr, &mut Hoisted) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let columns = columns_of(&plan);
    let mut hoisted = Hoisted {
        added: vec![Vec::new(); plan.inputs().len()],
    };
    let plan = map_columns(plan, &mut |expr| rule(expr, &mut hoisted))?;
    if hoisted.added.iter().all(Vec::is_empty) {
        return Ok(plan);
    }

    let mut added = hoisted.added.into_iter();
    let extended = plan.data.map_children(|input| {
        let computed = added.next().unwrap_or_default().into_iter();
        let mut exprs = columns_of(&input);
        exprs.extend(computed.map(|(expr, name)| expr.alias(name)));
        let projection = Projection::try_new(exprs, Arc::new(input))?;
        Ok(Transformed::yes(LogicalPlan::Projection(projection)))
    });
    with_only(extended?.data.recompute_schema()?, columns).map(Transformed::yes)
}

/// Drops the columns that `plan` has gained from its inputs, as a filter passes them on.
pub fn with_only(plan: LogicalPlan, columns: Vec<Expr>) -> Result<LogicalPlan> {
    if plan.schema().fields().len() == columns.len() {
        Ok(plan)
    } else {
        LogicalPlanBuilder::from(plan).project(columns)?.build()
    }
}

/// Groups by other keys, and gives the result the columns that `aggregate` has. Returns `None` if
/// `replace` changes no key.
///
/// `shown` gets the position of each key and its new column, and returns the value to show for it.
/// That may refer to the `extra` aggregates.
pub fn regroup(
    aggregate: &Aggregate,
    replace: impl Fn(Expr) -> Result<Transformed<Expr>>,
    extra: Vec<Expr>,
    shown: impl Fn(usize, Expr) -> Result<Expr>,
) -> Result<Option<LogicalPlan>> {
    // Number the new keys, since two may have one name.
    let old_keys = grouping_set_to_exprlist(&aggregate.group_expr)?;
    let numbered = |key: Expr| {
        let position = old_keys.iter().position(|old| **old == key);
        let key = replace(key)?;
        Ok(match position.filter(|_| key.transformed) {
            Some(position) => Transformed::yes(key.data.alias(format!("#group{position}"))),
            None => key,
        })
    };
    let keys = aggregate.group_expr.clone().map_elements(|key| match key {
        Expr::GroupingSet(_) => key.map_children(numbered),
        _ => numbered(key),
    })?;
    if !keys.transformed {
        return Ok(None);
    }

    let calls = aggregate.aggr_expr.iter().cloned().chain(extra).collect();
    let groups = Aggregate::try_new(Arc::clone(&aggregate.input), keys.data, calls)?;
    let groups = LogicalPlan::Aggregate(groups);
    let mut columns = columns_of(&groups);
    columns.truncate(aggregate.schema.fields().len());
    for (position, column) in columns.iter_mut().enumerate().take(old_keys.len()) {
        let (qualifier, field) = aggregate.schema.qualified_field(position);
        let value = shown(position, std::mem::take(column))?;
        *column = value.alias_qualified(qualifier.cloned(), field.name());
    }
    let projection = Projection::try_new(columns, Arc::new(groups))?;
    Ok(Some(LogicalPlan::Projection(projection)))
}
