//! `ALTER TABLE ... RENAME TO`. Only the catalog changes, since dependants refer to a table by its
//! id.

use tarn_catalog::{Kind, Object};
use tarn_common::logging::OrLog;
use tarn_common::{Error, Name, Result};
use tarn_feature_sql::Definition;

use super::dependants::{Proposal, ProposedRows, check_dependants};
use crate::resolve::Resolver;
use crate::warehouse::{
    TEMPORARY, ViewDefinition, check_no_other_dependants, conflict, definition, full_name,
    kind_and_name, to_json,
};

/// Renames `table`, perhaps into another schema, and returns the status line.
pub async fn rename_table(names: &Resolver<'_>, table: &Object, to: &Name) -> Result<String> {
    if table.kind != Kind::Table || table.parent == TEMPORARY || table.part_of.is_some() {
        return Err(Error::new(format!(
            "{} cannot be renamed: only a managed or external table can",
            kind_and_name(table)
        )));
    }

    // A catalog or schema that the new name leaves out is the table's, not the session's.
    let kept = table.path.len().saturating_sub(to.parts.len());
    let to = Name {
        position: to.position,
        ..Name::new(table.path[..kept].iter().chain(&to.parts))
    };
    let context = names.context;
    let schema = context
        .get(names.parent(Kind::Table, &to, false)?)?
        .ok_or_else(conflict)?;
    names
        .rights()
        .require_create(Kind::Table, schema.id, None)
        .map_err(|error| error.at(to.position))?;
    let new_name = full_name(&schema).child(to.base());

    // The owner of a view may lack the right to read it in another schema.
    let moved = Object {
        parent: schema.id,
        path: new_name.parts.clone(),
        ..table.clone()
    };
    let proposal = Proposal {
        object: moved,
        rows: ProposedRows::Defined,
        verb: "renamed",
    };
    let checked = check_dependants(names, table, proposal).await?;

    // Rename the table, and update the name that its stored and its TEMP dependants show for it.
    let update = |dependant: &Object| updated_definition(dependant, table, &new_name);
    context.commit(|objects| {
        check_no_other_dependants(objects, table, &checked)?;
        objects.rename(table, schema.id, to.base())?;
        for dependant in objects.dependants(table.id)? {
            if let Some(definition) = update(&dependant)? {
                objects.update_definition(dependant.id, &definition)?;
            }
        }
        Ok(())
    })?;
    context
        .session
        .local()
        .temporary
        .update_definition(|dependant| {
            update(dependant)
                .or_log("rename a table in a TEMP definition")
                .flatten()
        });
    Ok(format!("renamed {} to {new_name}", kind_and_name(table)))
}

/// The definition of a view or a feature, with `table` under its new name. `None` for any other
/// kind of dependant.
fn updated_definition(dependant: &Object, table: &Object, name: &Name) -> Result<Option<String>> {
    match dependant.kind {
        Kind::View => {
            let mut view: ViewDefinition = definition(dependant)?;
            view.bindings.rename(table.id, name);
            to_json(&view).map(Some)
        }
        Kind::Feature => {
            let mut feature: Definition = definition(dependant)?;
            if let Some(bindings) = feature.bindings_mut() {
                bindings.rename(table.id, name);
            }
            to_json(&feature).map(Some)
        }
        _ => Ok(None),
    }
}
