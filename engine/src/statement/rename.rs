//! `ALTER TABLE ... RENAME TO`. Only the catalog changes, and dependants know a table by its
//! identity.

use tarn_catalog::{Kind, Object};
use tarn_common::{Error, Name, Result};
use tarn_feature_sql::Definition;

use super::dependants::{Proposal, ProposedRows, check_dependants};
use crate::resolve::Resolver;
use crate::warehouse::{
    TEMPORARY, View, check_no_other_dependants, conflict, definition, full_name, titled, to_json,
};

pub async fn rename_table(names: &Resolver<'_>, table: &Object, to: &Name) -> Result<String> {
    if table.kind != Kind::Table || table.parent == TEMPORARY || table.part_of.is_some() {
        return Err(Error::new(format!(
            "{} cannot be renamed: only a managed or external table can",
            titled(table)
        )));
    }
    // What the new name leaves out stays as it is.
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
        .require_place(Kind::Table, schema.id, None)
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

    let following = |dependant: &Object| following(dependant, table, &new_name);
    context.commit(|objects| {
        check_no_other_dependants(objects, table, &checked)?;
        objects.rename(table, schema.id, to.base())?;
        for dependant in objects.dependants(table.id)? {
            if let Some(definition) = following(&dependant)? {
                objects.respell(dependant.id, &definition)?;
            }
        }
        Ok(())
    })?;
    context
        .session
        .local()
        .temporary
        .respell(|dependant| following(dependant).ok().flatten());
    Ok(format!("renamed {} to {new_name}", titled(table)))
}

/// The definition of a view or a feature, showing `table` under its new name.
fn following(dependant: &Object, table: &Object, name: &Name) -> Result<Option<String>> {
    match dependant.kind {
        Kind::View => {
            let mut view: View = definition(dependant)?;
            view.bindings.rename(table.id, name);
            to_json(&view).map(Some)
        }
        Kind::Feature => {
            let mut feature: Definition = definition(dependant)?;
            feature
                .bindings_mut()
                .into_iter()
                .for_each(|bindings| bindings.rename(table.id, name));
            to_json(&feature).map(Some)
        }
        _ => Ok(None),
    }
}
