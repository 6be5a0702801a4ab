//! Changes the columns or the properties of a Delta table, for `CREATE OR REPLACE`, `ALTER` and
//! `RESTORE`.

use tarn_catalog::Object;
use tarn_common::Result;
use tarn_common::logging::OrLog;
use tarn_tables::Redefinition;

use super::dependants::{Proposal, ProposedRows, check_dependants};
use crate::resolve::Resolver;
use crate::warehouse::RedefinitionGuard;

/// Commits `change` to `table` unless it would break a dependant, and then gives the table
/// `comment`. `verb` says what is done, as in "cannot be replaced". Returns the number of rows that
/// a query gave.
pub async fn redefine(
    names: &Resolver<'_>,
    table: &Object,
    change: Redefinition,
    verb: &'static str,
    comment: &Option<String>,
) -> Result<u64> {
    let context = names.context;
    let proposal = Proposal {
        object: table.clone(),
        rows: ProposedRows::After(&change),
        verb,
    };
    let checked = check_dependants(names, table, proposal).await?;
    let guard = RedefinitionGuard::new(&context.session.warehouse, table, checked)?;
    let count = change.commit(&context.state, guard.clone()).await?;

    // The change has been made, so from here on no failure may have the statement run again.
    let has_new_comment = *comment != table.comment;
    let recorded = context.commit(|objects| {
        if has_new_comment {
            objects.set_comment(table.id, comment.as_deref())?;
        }
        Ok(objects.touch(table.id)?)
    });
    drop(guard);
    if has_new_comment {
        let help = "the change may have been made all the same, but for the table's comment";
        recorded.map_err(|error| error.with_help([help]))?;
    } else {
        recorded.or_log("give the changed table a new revision");
    }
    Ok(count)
}
