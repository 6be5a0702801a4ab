//! `SHOW OPERATORS`

use tarn_catalog::Kind;
use tarn_common::{ErrorKind, Name, Outcome, Result, text_column};

use crate::operators::{Operator, operator_of, registered};
use crate::resolve::{Need, Resolver, signature_of};
use crate::warehouse::{definition, full_name};

/// `SHOW OPERATORS`: the built-in ones, and the registered ones that the user may call.
pub fn show(names: &Resolver) -> Result<Outcome> {
    let warehouse = names.context.warehouse();
    let mut rows: Vec<(Operator, Name)> = Vec::new();
    for function in warehouse.functions.iter() {
        let signature = function.signature();
        let operator = function
            .operator()
            .map_or(Ok(None), |text| Operator::parse(text, &signature))
            .map_err(|error| error.within(&signature.name))?;
        rows.extend(operator.map(|operator| (operator, Name::new([signature.name]))));
    }

    // Add those that are registered for the whole warehouse, and then for this user.
    for entry in registered(&warehouse.folder)?.into_iter().chain(registered(
        &warehouse.folder.join("users").join(&names.user.name),
    )?) {
        // An entry may outlive its function, and is read by users who may not call it.
        let object = match names.look_up(
            Kind::Function,
            &Name::new([entry.catalog, entry.schema, entry.function_name]),
            Need::Use,
        ) {
            Err(error) if error.kind() == ErrorKind::Denied => None,
            found => found?,
        };
        let Some(object) =
            object.filter(|object| rows.iter().all(|(_, name)| *name != full_name(object)))
        else {
            continue;
        };
        let name = full_name(&object);
        let function = definition(&object)?;
        rows.extend(
            operator_of(
                &function,
                &signature_of(&names.context.defaults, &name, &function)?,
            )?
            .map(|operator| (operator, name)),
        );
    }
    Outcome::rows([
        ("id", text_column(&rows, |row| row.0.id.clone())),
        ("name", text_column(&rows, |row| row.0.name.clone())),
        ("function", text_column(&rows, |row| row.1.to_string())),
        ("config", text_column(&rows, |row| row.0.config.clone())),
    ])
}
