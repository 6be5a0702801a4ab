//! `FETCH FIRST n ROWS ONLY`, the standard's spelling of `LIMIT n`.
//!
//! ```text
//! SELECT x FROM (VALUES (1), (2)) AS t(x) ORDER BY x FETCH FIRST 1 ROWS ONLY
//! DataFusion: error: FETCH clause is not supported
//! Tarn: 1
//! ```

use datafusion::sql::sqlparser::ast::{LimitClause, Query};

use crate::syntax::number;

/// Rewrites `FETCH FIRST n ROWS ONLY` as `LIMIT n`. A `FETCH` with `PERCENT` or `WITH TIES`, or
/// beside a `LIMIT`, is left for DataFusion to refuse.
pub fn fetch_as_limit(query: &mut Query) {
    let offset = match &query.limit_clause {
        Some(LimitClause::LimitOffset {
            limit: None,
            offset,
            limit_by,
        }) if limit_by.is_empty() => offset.clone(),
        None => None,
        Some(_) => return,
    };
    if let Some(fetch) = query
        .fetch
        .take_if(|fetch| !fetch.percent && !fetch.with_ties)
    {
        let limit = Some(fetch.quantity.unwrap_or_else(|| number(1)));
        query.limit_clause = Some(LimitClause::LimitOffset {
            limit,
            offset,
            limit_by: Vec::new(),
        });
    }
}
