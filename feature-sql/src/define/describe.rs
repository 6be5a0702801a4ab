//! Features as rows: for `SHOW FEATURES`, `DESCRIBE FEATURE` and `information_schema.features`.

use std::collections::BTreeSet;

use datafusion::arrow::array::ArrayRef;
use tarn_common::removal::ObjectRef;
use tarn_common::{
    Name, Outcome, Result, list_column, struct_column, text_column, texts_column, type_name,
};

use super::typed::typed_definitions;
use crate::host::{Host, ObjectKind};
use crate::plan::{SourcePlan, serving, value_type};
use crate::stored::{DefinitionKind, Feature, Source, comma_separated};

/// The columns that every report starts with.
pub fn summary(features: &[Feature]) -> Vec<(&'static str, ArrayRef)> {
    let of_source = |text: fn(&Source) -> Option<String>| {
        text_column(features, |feature| text(&feature.windowed()?.source))
    };
    vec![
        (
            "name",
            text_column(features, |feature| feature.name.base().to_owned()),
        ),
        (
            "schema",
            text_column(features, |feature| {
                (!feature.is_temporary()).then(|| Name::new(feature.name.qualifier()).to_string())
            }),
        ),
        (
            "definition",
            text_column(features, |feature| feature.definition.head()),
        ),
        ("source", of_source(|source| Some(source.qualified()))),
        ("filter", of_source(|source| source.filter.clone())),
        (
            "entity",
            of_source(|source| Some(comma_separated(&source.entity))),
        ),
        (
            "timeseries",
            of_source(|source| Some(source.time.to_string())),
        ),
        (
            "comment",
            text_column(features, |feature| feature.comment.clone()),
        ),
    ]
}

/// The columns of its source that a feature reads, sorted.
async fn source_columns(host: &dyn Host, feature: &Feature) -> Result<Vec<String>> {
    let DefinitionKind::Windowed(windowed) = &feature.definition.0 else {
        return Ok(Vec::new());
    };
    let exprs = SourcePlan::of(host, &windowed.source)
        .await?
        .inputs(windowed)?;
    let names: BTreeSet<&String> = exprs
        .iter()
        .flat_map(|expr| expr.column_refs())
        .map(|column| &column.name)
        .collect();
    Ok(names.into_iter().cloned().collect())
}

/// How many columns a report has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Those that are for people to read.
    Plain,
    /// Also the typed ones, which are for programs.
    Extended,
}

/// What is worked out about a feature from its source and from other objects.
struct Lineage {
    /// This and `source_columns` are `None` if the source is out of reach.
    data_type: Option<String>,
    source_columns: Option<Vec<String>>,
    uses: Vec<String>,
    used_by: Vec<ObjectRef>,
    online_in: Option<String>,
}

impl Lineage {
    async fn of(host: &dyn Host, feature: &Feature) -> Result<Self> {
        let sources = feature
            .definition
            .sources()
            .into_iter()
            .map(|target| &target.name);
        let uses: BTreeSet<String> = sources
            .chain(feature.definition.inputs())
            .map(Name::to_string)
            .collect();
        let used_by = host.dependants(ObjectKind::Feature, &feature.name)?;

        // A materialization that the user may not know of is not named here either.
        let online_in = serving(host, feature)?.map(|serving| {
            let hidden = used_by
                .iter()
                .find(|dependant| dependant.is_hidden && dependant.name == serving.name);
            hidden.map_or_else(|| serving.name.to_string(), ObjectRef::to_string)
        });
        Ok(Self {
            data_type: value_type(host, feature)
                .await
                .ok()
                .map(|data_type| type_name(&data_type)),
            source_columns: source_columns(host, feature).await.ok(),
            uses: uses.into_iter().collect(),
            used_by,
            online_in,
        })
    }
}

/// A row for each feature, with its type and its lineage.
pub async fn describe_features(
    host: &dyn Host,
    features: &[Feature],
    detail: Detail,
) -> Result<Outcome> {
    fn or_null(items: &[impl ToString]) -> Option<String> {
        (!items.is_empty()).then(|| comma_separated(items.iter().map(ToString::to_string)))
    }

    let mut lineage = Vec::new();
    for feature in features {
        lineage.push(Lineage::of(host, feature).await?);
    }
    let mut columns = summary(features);
    columns.extend([
        (
            "data_type",
            text_column(&lineage, |row| row.data_type.clone()),
        ),
        (
            "depends_on",
            text_column(&lineage, |row| or_null(&row.uses)),
        ),
        (
            "source_columns",
            text_column(&lineage, |row| or_null(row.source_columns.as_ref()?)),
        ),
        (
            "dependants",
            text_column(&lineage, |row| or_null(&row.used_by)),
        ),
        (
            "online_in",
            text_column(&lineage, |row| row.online_in.clone()),
        ),
    ]);
    if detail == Detail::Extended {
        columns.extend(typed_definitions(features)?);
        columns.extend([
            (
                "input_columns",
                texts_column(&lineage, |row| row.source_columns.clone())?,
            ),
            ("uses", texts_column(&lineage, |row| row.uses.clone())?),
            ("used_by", used_by(&lineage)?),
        ]);
    }
    Outcome::rows(columns)
}

/// The `used_by` column: a list of each feature's dependants. A hidden one has no name.
fn used_by(lineage: &[Lineage]) -> Result<ArrayRef> {
    let all: Vec<&ObjectRef> = lineage.iter().flat_map(|row| &row.used_by).collect();
    let fields = [
        ("kind", text_column(&all, |object| object.kind.to_owned())),
        (
            "name",
            text_column(&all, |object| {
                (!object.is_hidden).then(|| object.name.to_string())
            }),
        ),
    ];
    list_column(
        lineage.iter().map(|row| Some(row.used_by.len())),
        struct_column(all.iter().map(|_| true), fields)?,
    )
}
