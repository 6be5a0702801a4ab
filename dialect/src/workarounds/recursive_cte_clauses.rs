//! The clauses around a `UNION` under `WITH RECURSIVE`, which DataFusion drops.
//!
//! ```text
//! WITH RECURSIVE t AS (SELECT 1 AS n UNION ALL SELECT 2 ORDER BY n DESC LIMIT 1)
//! SELECT sum(n) FROM t
//! DataFusion: 3
//! Tarn: 2
//! ```

use datafusion::sql::sqlparser::ast::{Query, SetExpr, SetOperator, SetQuantifier, Spanned};
use tarn_common::{Error, Position, Result, same_name};

use crate::syntax::{each_relation, query_of};

/// Moves those clauses to where DataFusion heeds them, or refuses them.
pub fn keep_cte_clauses(query: &mut Query) -> Result<()> {
    let Some(with) = query.with.as_mut().filter(|with| with.recursive) else {
        return Ok(());
    };
    for cte in &mut with.cte_tables {
        let inner = &mut *cte.query;
        let is_union = matches!(
            *inner.body,
            SetExpr::SetOperation {
                op: SetOperator::Union,
                ..
            }
        );
        let ends_in_clause = inner.order_by.is_some()
            || inner.limit_clause.is_some()
            || inner.fetch.is_some()
            || !inner.pipe_operators.is_empty();
        let is_by_name = matches!(
            *inner.body,
            SetExpr::SetOperation {
                set_quantifier: SetQuantifier::ByName
                    | SetQuantifier::AllByName
                    | SetQuantifier::DistinctByName,
                ..
            }
        );
        if !is_union || !ends_in_clause && !is_by_name && inner.with.is_none() {
            continue;
        }

        let mut is_recursive = false;
        each_relation(inner, &mut |table, _| {
            is_recursive |= matches!(
                &table.0[..],
                [part] if part.as_ident().is_some_and(|name| same_name(&name.value, &cte.alias.name.value))
            );
        });
        if !is_recursive {
            // In parentheses, it is planned as any other query.
            *inner = query_of(SetExpr::Query(Box::new(inner.clone())));
        } else if is_by_name {
            let error = Error::new("a recursive CTE matches its columns by position, not BY NAME");
            return Err(error.at(Position::of(cte.alias.span())));
        } else if ends_in_clause {
            let error = Error::new("a recursive CTE cannot end in ORDER BY, LIMIT or OFFSET");
            let error = error.with_help(["put the clause in the query that reads it"]);
            return Err(error.at(Position::of(cte.alias.span())));
        } else if let SetExpr::SetOperation { left, right, .. } = &mut *inner.body {
            // Each branch gets its own copy of the inner WITH.
            let with = inner.with.take();
            for branch in [left, right] {
                let mut enclosed = query_of((**branch).clone());
                enclosed.with.clone_from(&with);
                **branch = SetExpr::Query(Box::new(enclosed));
            }
        }
    }
    Ok(())
}
