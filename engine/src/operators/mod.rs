//! Operators: table functions that describe their own form, and the files that register them.

mod yaml;

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use tarn_catalog::Kind;
use tarn_common::{Error, ErrorKind, Name, Outcome, Result, text_column};
use tarn_udtf::Signature;

use self::yaml::{Operator, docstring};
use crate::resolve::{Need, Resolver, signature_of};
use crate::stored::{Function, Language, definition, full_name};

const REGISTRY: &str = ".custom_operators.yaml";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Registry {
    operators: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Entry {
    catalog: String,
    schema: String,
    function_name: String,
}

/// The operator that a function's body holds, if it holds one.
pub fn operator_of(function: &Function, signature: &Signature) -> Result<Option<Operator>> {
    let body = function.body.as_deref();
    let text = if function.language == Language::Python {
        body.and_then(docstring)
    } else {
        body.map(|body| docstring(body).unwrap_or(body))
    };
    text.map_or(Ok(None), |text| Operator::parse(text, signature))
}

fn registered(folder: &Path) -> Result<Vec<Entry>> {
    let (path, mut text) = (folder.join(REGISTRY), String::new());
    let read = std::fs::File::open(&path).and_then(|file| {
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .utf8_passthru(true)
            .build(file)
            .read_to_string(&mut text)
    });
    let registry = match read {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::from(error)),
        Ok(_) => serde_norway::from_str::<Option<Registry>>(&text).map_err(|error| Error::new(error.to_string())),
    };
    Ok(registry.map_err(|error| error.within(path.display()))?.unwrap_or_default().operators.unwrap_or_default())
}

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
    for entry in registered(&warehouse.folder)?
        .into_iter()
        .chain(registered(&warehouse.folder.join("users").join(&names.user.name))?)
    {
        // An entry may outlive its function, and is read by users who may not call it.
        let object = match names.look_up(
            Kind::Function,
            &Name::new([entry.catalog, entry.schema, entry.function_name]),
            Need::Use,
        ) {
            Err(error) if error.kind() == ErrorKind::Denied => None,
            found => found?,
        };
        let Some(object) = object.filter(|object| rows.iter().all(|(_, name)| *name != full_name(object))) else {
            continue;
        };
        let (name, function) = (full_name(&object), definition(&object)?);
        rows.extend(
            operator_of(&function, &signature_of(&names.context.defaults, &name, &function)?)?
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
