//! Lists models and endpoints as rows, for `SHOW`, `DESCRIBE` and the information schema.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use tarn_catalog::Object;
use tarn_common::{Name, Outcome, Result, text_column};
use tarn_feature_sql::Detail;

use super::kinds::open_model;
use crate::warehouse::{Endpoint, Model, ModelVersion, Warehouse, definition};

fn comma_separated(names: &[Name]) -> String {
    names
        .iter()
        .map(Name::to_string)
        .collect::<Vec<_>>()
        .join(", ")
}

/// The catalog and schema that `object` is in, such as `main.default`.
fn schema_name(object: &Object) -> String {
    Name::new(&object.path[..2]).to_string()
}

/// One version of one model, which is one row of [`describe_models`].
struct VersionRow<'a> {
    model: &'a Object,
    number: i64,
    version: ModelVersion,
}

/// A row for each version of each model.
pub fn describe_models(
    warehouse: &Warehouse,
    models: &[Object],
    detail: Detail,
) -> Result<Outcome> {
    let mut rows = Vec::new();
    for object in models {
        let versions = definition::<Model>(object)?.versions;
        for (version, number) in versions.into_iter().zip(1_i64..) {
            rows.push(VersionRow {
                model: object,
                number,
                version,
            });
        }
    }

    let model = |row: &VersionRow| open_model(warehouse, &row.version.method);
    let mut columns = vec![
        (
            "name",
            text_column(&rows, |row| row.model.name().to_owned()),
        ),
        (
            "version",
            Arc::new(Int64Array::from_iter_values(
                rows.iter().map(|row| row.number),
            )),
        ),
        ("method", text_column(&rows, |row| model(row).describe())),
        (
            "features",
            text_column(&rows, |row| comma_separated(&row.version.features)),
        ),
        (
            "returns",
            text_column(&rows, |row| row.version.returns.clone()),
        ),
        ("schema", text_column(&rows, |row| schema_name(row.model))),
        (
            "comment",
            text_column(&rows, |row| row.model.comment.clone()),
        ),
    ];

    if detail == Detail::Extended {
        columns.push((
            "mlflow_model_uuid",
            text_column(&rows, |row| model(row).mlflow_uuid()),
        ));
    }
    Outcome::rows(columns)
}

/// A row for each endpoint.
pub fn describe_endpoints(objects: &[Object]) -> Result<Outcome> {
    let endpoints = objects
        .iter()
        .map(definition)
        .collect::<Result<Vec<Endpoint>>>()?;
    let versions: Int64Array = endpoints
        .iter()
        .map(|endpoint| Some(endpoint.model.as_ref()?.1 as i64))
        .collect();
    Outcome::rows([
        (
            "name",
            text_column(objects, |object| object.name().to_owned()),
        ),
        (
            "model",
            text_column(&endpoints, |endpoint| {
                Some(endpoint.model.as_ref()?.0.to_string())
            }),
        ),
        ("version", Arc::new(versions)),
        (
            "features",
            text_column(&endpoints, |endpoint| comma_separated(&endpoint.features)),
        ),
        ("schema", text_column(objects, schema_name)),
        ("owner", text_column(objects, |object| object.owner.clone())),
        (
            "comment",
            text_column(objects, |object| object.comment.clone()),
        ),
    ])
}
