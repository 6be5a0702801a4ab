//! Comparisons of rows, and with `ANY` of an array, in which DataFusion loses NULLs.
//!
//! ```text
//! SELECT (1, x) = (1, x), (1, x) NOT IN ((1, 2)), 5 < ANY([1, x])
//! FROM (VALUES (CAST(NULL AS BIGINT))) AS t(x)
//! DataFusion: true, true, false
//! Tarn: NULL, NULL, NULL
//! ```
//!
//! DataFusion does not look for a row in a subquery at all:
//!
//! ```text
//! SELECT (1, 2) IN (SELECT 1, 2), (1, 2) NOT IN (SELECT 1, NULL)
//! DataFusion: error: Too many columns
//! Tarn: true, NULL
//! ```

use datafusion::sql::sqlparser::ast::BinaryOperator::{
    self, And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or,
};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Query, SelectItem, SetExpr, TableAliasColumnDef, TableFactor, UnaryOperator, Value,
};
use tarn_common::{Error, Result};

use crate::syntax::{balanced, each_expr_in_scope, select_all, table_alias};

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Box::new(Expr::BinaryOp {
        left: Box::new(left),
        op,
        right: Box::new(right),
    }))
}

fn not(expr: Expr) -> Expr {
    Expr::UnaryOp {
        op: UnaryOperator::Not,
        expr: Box::new(Expr::Nested(Box::new(expr))),
    }
}

/// Rewrites a comparison of rows such as `(a, b) < (c, d)` in terms of their members.
pub fn compare_by_members(expr: &mut Expr) {
    let expanded = match &*expr {
        Expr::BinaryOp { left, op, right } => of_rows(left, op, right),
        Expr::InList {
            expr,
            list,
            negated,
        } if matches!(**expr, Expr::Tuple(_)) => {
            let tests = list.iter().map(|row| of_rows(expr, &Eq, row));
            let found = tests
                .collect::<Option<Vec<_>>>()
                .and_then(|tests| balanced(tests, &Or));
            found.map(|found| if *negated { not(found) } else { found })
        }
        _ => None,
    };
    if let Some(expanded) = expanded {
        *expr = expanded;
    }
}

/// Rewrites `(a, b) IN (query)` as `true IN (SELECT (a, b) = (c, d) FROM (query) AS rows(c, d))`.
pub fn find_row_in_subquery(expr: &mut Expr) -> Result<()> {
    let Expr::InSubquery {
        expr: row,
        subquery,
        ..
    } = expr
    else {
        return Ok(());
    };
    let members = match &**row {
        Expr::Tuple(members) if !has_one_column(subquery) => members.len(),
        _ => return Ok(()),
    };

    // The row moves into the subquery, where a window or a `count(*)` would be over that query's rows.
    let mut spans_rows = false;
    each_expr_in_scope(row, &mut |part| {
        spans_rows |= matches!(part, Expr::Function(call) if call.over.is_some() || call.args.to_string() == "(*)");
    });
    if spans_rows {
        let error =
            Error::new("a row before IN (SELECT ...) cannot hold a window function or count(*)");
        return Err(error.with_help(["select it with a name in an inner query"]));
    }

    let names = Vec::from_iter((0..members).map(|index| format!("#member{index}")));
    let mut alias = table_alias(Ident::new("#rows"));
    alias.columns = Vec::from_iter(names.iter().map(TableAliasColumnDef::from_name));
    let mut comparisons = select_all(TableFactor::Derived {
        lateral: false,
        subquery: subquery.clone(),
        alias: Some(alias),
        sample: None,
    })?;
    let found = names.iter().map(|name| Expr::Identifier(Ident::new(name)));
    let is_equal = of_rows(row, &Eq, &Expr::Tuple(found.collect()));
    if let (SetExpr::Select(select), Some(is_equal)) = (&mut *comparisons.body, is_equal) {
        select.projection = vec![SelectItem::UnnamedExpr(is_equal)];
        **row = Expr::value(Value::Boolean(true));
        *subquery = comparisons;
    }
    Ok(())
}

/// Whether `query` plainly selects one column, which may be a struct.
fn has_one_column(query: &Query) -> bool {
    matches!(
        query.body.as_select().map(|select| &select.projection[..]),
        Some([SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. }])
    )
}

/// The comparison of two rows of one length. `None` for anything else.
fn of_rows(left: &Expr, op: &BinaryOperator, right: &Expr) -> Option<Expr> {
    let (Expr::Tuple(left), Expr::Tuple(right)) = (left, right) else {
        return None;
    };
    if left.len() != right.len() || !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
        return None;
    }
    let compare = |(a, b): (&Expr, &Expr), op: &BinaryOperator| {
        of_rows(a, op, b).unwrap_or_else(|| binary(a.clone(), op.clone(), b.clone()))
    };

    // Build it from the last pair, which decides only if all before it are equal.
    let mut pairs = left.iter().zip(right).rev();
    let last = compare(pairs.next()?, op);
    Some(pairs.fold(last, |rest, pair| match op {
        Eq => binary(compare(pair, op), And, rest),
        NotEq => binary(compare(pair, op), Or, rest),
        _ => {
            let strict = if matches!(op, Lt | LtEq) { Lt } else { Gt };
            binary(
                compare(pair, &strict),
                Or,
                binary(compare(pair, &Eq), And, rest),
            )
        }
    }))
}

/// Rewrites `x < ANY (array)` as `NOT (x >= ALL (array))`, which DataFusion computes rightly.
pub fn negate_any(expr: &mut Expr) {
    let Expr::AnyOp {
        left,
        compare_op,
        right,
        ..
    } = &*expr
    else {
        return;
    };
    let compare_op = match compare_op {
        _ if matches!(**right, Expr::Subquery(_)) => return,
        Eq => NotEq,
        NotEq => Eq,
        Lt => GtEq,
        LtEq => Gt,
        Gt => LtEq,
        GtEq => Lt,
        _ => return,
    };
    *expr = not(Expr::AllOp {
        left: left.clone(),
        compare_op,
        right: right.clone(),
    });
}
