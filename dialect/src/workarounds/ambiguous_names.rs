//! A name that two tables of a subquery have. DataFusion takes it for the outer query's column.
//!
//! ```text
//! SELECT count(*) FROM (VALUES (0)) AS o(n)
//! WHERE EXISTS (SELECT 1 FROM (VALUES (1)) AS a(n), (VALUES (2)) AS b(n) WHERE n = 0)
//! DataFusion: 1
//! Tarn: error: more than one table
//! ```

use std::collections::HashSet;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, JoinConstraint, OrderByExpr, OrderByKind, Query, SetExpr,
    Value,
};
use tarn_common::Error;

use super::join_constraint;
use crate::scope::outer_columns;
use crate::syntax::{each_expr_in_scope, each_select_expr, has_alias, has_join};

const BARE_NAMES: &str = "with the bare names";

/// Has [`BareNames`] check the names without a table in each `SELECT` of a subquery that has a join.
/// It must be the last rewrite of those, since the others look for names.
pub fn mark_bare_names(query: &mut Query) {
    let keys = match query.order_by.as_mut().map(|order| &mut order.kind) {
        Some(OrderByKind::Expressions(keys)) => &mut keys[..],
        _ => &mut [],
    };
    mark_in_body(&mut query.body, keys);
}

fn mark_in_body(body: &mut SetExpr, sort_keys: &mut [OrderByExpr]) {
    let select = match body {
        SetExpr::Select(select) if has_join(select) => &mut **select,
        SetExpr::SetOperation { left, right, .. } => {
            mark_in_body(left, &mut []);
            return mark_in_body(right, &mut []);
        }
        _ => return,
    };

    // The condition of a join sees only the tables so far.
    let mut from = std::mem::take(&mut select.from);
    for join in from.iter_mut().flat_map(|from| &mut from.joins) {
        if let Some(JoinConstraint::On(condition)) = join_constraint(&mut join.join_operator) {
            let mut names = Vec::new();
            each_expr_in_scope(condition, &mut |part| collect_name(part, &mut names));
            if !names.is_empty() {
                *condition = with_names(condition.clone(), names);
            }
        }
    }

    // All other clauses see the tables that the WHERE sees. In ORDER BY, an alias comes first.
    let mut names = Vec::new();
    for key in sort_keys {
        each_expr_in_scope(&mut key.expr, &mut |part| collect_name(part, &mut names));
    }
    names.retain(|name| !matches!(name, Expr::Identifier(name) if has_alias(select, &name.value)));
    each_select_expr(select, &mut |part| collect_name(part, &mut names));
    if !names.is_empty() {
        let always = Expr::value(Value::Boolean(true));
        select.selection = Some(with_names(select.selection.take().unwrap_or(always), names));
    }
    select.from = from;
}

/// Adds `part` to `names` if it is a bare name. An expression comes after its parts.
fn collect_name(part: &Expr, names: &mut Vec<Expr>) {
    match part {
        Expr::Identifier(_) => names.push(part.clone()),
        // The parts of a path are not columns.
        Expr::CompoundFieldAccess { root, access_chain } => {
            let fields = access_chain.iter().filter_map(|access| match access {
                AccessExpr::Dot(field) => Some(field),
                AccessExpr::Subscript(_) => None,
            });
            let is_qualifier = matches!(access_chain.first(), Some(AccessExpr::Dot(_)));
            for field in fields.chain(is_qualifier.then_some(&**root)) {
                if let Some(index) = names.iter().rposition(|name| name == field) {
                    names.remove(index);
                }
            }
        }
        _ => {}
    }
}

/// `condition`, with `names` as the other operand of an operator that no statement can hold.
fn with_names(condition: Expr, names: Vec<Expr>) -> Expr {
    Expr::BinaryOp {
        left: Box::new(condition),
        op: BinaryOperator::Custom(BARE_NAMES.into()),
        right: Box::new(Expr::InList {
            expr: Box::new(Expr::value(Value::Null)),
            list: names,
            negated: false,
        }),
    }
}

/// Refuses a bare name that has become an outer column, though the subquery's own tables have it.
#[derive(Debug)]
pub struct BareNames;

impl ExprPlanner for BareNames {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use datafusion::logical_expr::Expr::{InList, OuterReferenceColumn};
        let names = match (&expr.op, &expr.right) {
            (BinaryOperator::Custom(mark), InList(names)) if mark == BARE_NAMES => &names.list,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        for name in names {
            if let OuterReferenceColumn(_, column) = name
                && schema.has_column_with_unqualified_name(&column.name)
            {
                return Err(ambiguous(&column.name).into());
            }
        }
        Ok(PlannerResult::Planned(expr.left))
    }
}

/// Refuses a reference from a nested subquery that passes over a query with two columns of its name, if
/// that is one of the `bare_names` which nested subqueries write without a table.
pub fn check_nested_names(plan: &LogicalPlan, bare_names: &HashSet<String>) -> Result<()> {
    if bare_names.is_empty() {
        return Ok(());
    }
    plan.apply_with_subqueries(|node| {
        node.apply_subqueries(|subquery| {
            let scope = merge_schema(&node.inputs());
            let is_repeated = |name: &String| scope.fields_with_unqualified_name(name).len() > 1;
            let repeated: HashSet<_> = bare_names.iter().filter(|name| is_repeated(name)).collect();
            if !repeated.is_empty() {
                for column in outer_columns(subquery)? {
                    if repeated.contains(&column.name) && !scope.has_column(&column) {
                        return Err(ambiguous(&column.name).into());
                    }
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(())
}

fn ambiguous(name: &str) -> Error {
    Error::new(format!(
        "more than one table of the subquery has a column `{name}`"
    ))
    .with_help(["write the table's name before it"])
}
