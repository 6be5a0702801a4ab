//! Statements that report on features.

use std::collections::BTreeSet;

use datafusion::arrow::array::ArrayRef;
use tarn_common::{Name, Outcome, Result, text_column, type_name};
use tarn_dialect::syntax::quoted;

use super::definition::{Feature, Kind, Source, join};
use super::source::SourcePlan;
use super::{find_one, value_type};
use crate::host::Host;

/// The columns that every report starts with.
fn summary(features: &[Feature]) -> Vec<(&'static str, ArrayRef)> {
    let of_source =
        |text: fn(&Source) -> Option<String>| text_column(features, |feature| text(&feature.windowed()?.source));
    vec![
        ("name", text_column(features, |feature| feature.name.base().to_owned())),
        (
            "schema",
            text_column(features, |feature| {
                (!feature.is_temporary()).then(|| Name::new(feature.name.qualifier()).to_string())
            }),
        ),
        ("definition", text_column(features, |feature| feature.definition.head())),
        ("source", of_source(|source| Some(source.qualified()))),
        ("filter", of_source(|source| source.filter.clone())),
        ("entity", of_source(|source| Some(join(&source.entity)))),
        ("timeseries", of_source(|source| Some(source.time.to_string()))),
        ("comment", text_column(features, |feature| feature.comment.clone())),
    ]
}

pub fn show(host: &dyn Host, schema: Option<&Name>) -> Result<Outcome> {
    Outcome::rows(summary(&host.list_features(schema)?))
}

pub fn show_create(host: &dyn Host, name: &Name) -> Result<Outcome> {
    let statement = |feature: &Feature| {
        let comment = feature.comment.as_ref().map_or(String::new(), |comment| format!(" COMMENT {}", quoted(comment)));
        format!(
            "CREATE {}FEATURE {}{comment} AS {}",
            if feature.is_temporary() { "TEMP " } else { "" },
            feature.name,
            feature.definition
        )
    };
    Outcome::rows([("definition", text_column(&[find_one(host, name)?], statement))])
}

pub async fn describe(host: &dyn Host, name: &Name) -> Result<Outcome> {
    describe_all(host, &[find_one(host, name)?]).await
}

/// A row for each feature, with its type and its lineage. What cannot be worked out, because a
/// source is out of reach, is NULL.
pub async fn describe_all(host: &dyn Host, features: &[Feature]) -> Result<Outcome> {
    let listed = |names: String| (!names.is_empty()).then_some(names);
    let mut details = Vec::new();
    for feature in features {
        let uses =
            feature.definition.sources().into_iter().map(|target| &target.name).chain(feature.definition.inputs());
        details.push([
            value_type(host, feature).await.ok().map(|data_type| type_name(&data_type)),
            listed(join(uses.map(Name::to_string).collect::<BTreeSet<_>>())),
            source_columns(host, feature).await.ok().and_then(|columns| listed(join(columns))),
            listed(host.dependants(feature)?.join(", ")),
            host.serving(feature)?.map(|materialization| materialization.name.to_string()),
        ]);
    }
    let headers = ["data_type", "depends_on", "source_columns", "dependants", "online_in"].into_iter().enumerate();
    Outcome::rows(
        summary(features)
            .into_iter()
            .chain(headers.map(|(index, header)| (header, text_column(&details, |row| row[index].clone())))),
    )
}

async fn source_columns(host: &dyn Host, feature: &Feature) -> Result<BTreeSet<String>> {
    let Kind::Windowed(windowed) = &feature.definition.0 else { return Ok(BTreeSet::new()) };
    let exprs = SourcePlan::of(host, &windowed.source).await?.inputs(windowed)?;
    Ok(exprs.iter().flat_map(|expr| expr.column_refs()).map(|column| column.name.clone()).collect())
}
