//! `information_schema.parameters`: a row for each parameter of each table function.

use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, Int64Array};
use tarn_catalog::{Kind, Object};
use tarn_common::logging::OrLog;
use tarn_common::{Outcome, Result, text_column};
use tarn_udtf::function::Parameter;

use super::calls::{built_in_signatures, signature_of};
use super::resolver::Resolver;
use crate::warehouse::{TEMPORARY, definition, full_name, kind_and_name};

/// A function whose parameters are listed.
struct ListedFunction {
    /// Its catalog and schema, if it is in one, and then its name.
    path: Vec<String>,
    function_type: &'static str,
    parameters: Vec<Parameter>,
}

/// Lists the parameters of `functions`. With `covers_all`, the `TEMP` and the built-in functions
/// are listed too.
pub fn parameters(
    names: &Resolver,
    mut functions: Vec<Object>,
    covers_all: bool,
) -> Result<Outcome> {
    if covers_all {
        functions.extend(names.context.list(TEMPORARY, Kind::Function)?);
    }
    let mut listed = Vec::new();
    for object in functions {
        let signature = definition(&object).and_then(|function| {
            signature_of(&names.context.defaults, &full_name(&object), &function)
        });
        // One function that is damaged must not hide the others.
        if let Some(signature) = signature.or_log(format_args!(
            "list the parameters of {}",
            kind_and_name(&object)
        )) {
            let function_type = if object.parent == TEMPORARY {
                "TEMP"
            } else {
                "CATALOG"
            };
            listed.push(ListedFunction {
                path: object.path,
                function_type,
                parameters: signature.parameters,
            });
        }
    }
    if covers_all {
        for signature in built_in_signatures(names) {
            listed.push(ListedFunction {
                path: vec![signature.name],
                function_type: "BUILT-IN",
                parameters: signature.parameters,
            });
        }
    }

    // A row is a function and the index of one of its parameters.
    let rows: Vec<(&ListedFunction, usize)> = listed
        .iter()
        .flat_map(|function| (0..function.parameters.len()).map(move |index| (function, index)))
        .collect();
    let container = |level: usize| {
        text_column(&rows, |(function, _)| {
            (function.path.len() == 3).then(|| function.path[level].clone())
        })
    };
    let row_parameters: Vec<&Parameter> = rows
        .iter()
        .map(|&(function, index)| &function.parameters[index])
        .collect();
    Outcome::rows([
        ("function_catalog", container(0)),
        ("function_schema", container(1)),
        (
            "function_name",
            text_column(&rows, |(function, _)| function.path.last().cloned()),
        ),
        (
            "function_type",
            text_column(&rows, |(function, _)| function.function_type.to_owned()),
        ),
        (
            "parameter_name",
            text_column(&row_parameters, |parameter| parameter.name.clone()),
        ),
        (
            "ordinal_position",
            Arc::new(Int64Array::from_iter_values(
                rows.iter().map(|&(_, index)| index as i64 + 1),
            )),
        ),
        (
            "data_type",
            text_column(&row_parameters, |parameter| parameter.type_sql()),
        ),
        (
            "is_optional",
            Arc::new(
                row_parameters
                    .iter()
                    .map(|parameter| Some(parameter.default.is_some()))
                    .collect::<BooleanArray>(),
            ),
        ),
        (
            "parameter_default",
            text_column(&row_parameters, |parameter| parameter.default_sql()),
        ),
    ])
}
