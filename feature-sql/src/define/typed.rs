//! A feature's definition as typed columns, so that no program has to parse its SQL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Float64Array, Int64Array};
use datafusion::sql::sqlparser::ast::Expr;
use tarn_common::{Name, Result, struct_column, text_column, texts_column};
use tarn_dialect::syntax::parse_expr;

use crate::aggregates::AggregateParameter;
use crate::stored::{DefinitionKind, Duration, Feature, WindowSpec, Windowed};

/// The columns `kind` to `request` of `information_schema.features`.
pub fn typed_definitions(features: &[Feature]) -> Result<[(&'static str, ArrayRef); 6]> {
    let windowed: Vec<Option<&Windowed>> = features.iter().map(Feature::windowed).collect();
    let kind = |feature: &Feature| match feature.definition.0 {
        DefinitionKind::Windowed(_) => "aggregate",
        DefinitionKind::Request { .. } => "request",
        DefinitionKind::Derived { .. } => "derived",
    };
    let entity = |windowed: &Option<&Windowed>| -> Vec<String> {
        windowed
            .iter()
            .flat_map(|windowed| &windowed.source.entity)
            .map(Name::to_string)
            .collect()
    };
    Ok([
        (
            "kind",
            text_column(features, |feature| kind(feature).to_owned()),
        ),
        ("aggregate", aggregates(&windowed)?),
        ("time_window", windows(&windowed)?),
        ("entity_columns", texts_column(&windowed, entity)?),
        (
            "then_by",
            text_column(&windowed, |&windowed| {
                Some(windowed?.source.then_by.as_ref()?.to_string())
            }),
        ),
        ("request", requests(features)?),
    ])
}

/// The `aggregate` column: a struct of each windowed feature's function, input and parameter.
fn aggregates(windowed: &[Option<&Windowed>]) -> Result<ArrayRef> {
    let parameters = || {
        windowed
            .iter()
            .map(|&windowed| windowed?.aggregate.parameter)
    };
    let counts: Int64Array = parameters()
        .map(|parameter| match parameter? {
            AggregateParameter::Count(count) => Some(count as i64),
            _ => None,
        })
        .collect();
    let fractions: Float64Array = parameters()
        .map(|parameter| match parameter? {
            AggregateParameter::Fraction(fraction) => Some(fraction),
            _ => None,
        })
        .collect();
    let ignore_nulls: BooleanArray = parameters()
        .map(|parameter| match parameter? {
            AggregateParameter::Nulls { ignore_nulls } => Some(ignore_nulls),
            _ => None,
        })
        .collect();
    let fields = [
        (
            "name",
            text_column(windowed, |&windowed| {
                Some(windowed?.aggregate.name().to_owned())
            }),
        ),
        (
            "input",
            text_column(windowed, |&windowed| windowed?.input.clone()),
        ),
        (
            "input_column",
            text_column(windowed, |&windowed| column_name(windowed?.input.as_ref()?)),
        ),
        ("n", Arc::new(counts)),
        ("percentile", Arc::new(fractions)),
        ("ignore_nulls", Arc::new(ignore_nulls)),
    ];
    struct_column(windowed.iter().map(Option::is_some), fields)
}

/// The name of the column, if that is all that the expression `input` is.
fn column_name(input: &str) -> Option<String> {
    let parts = match parse_expr(input).ok()? {
        Expr::Identifier(column) => vec![column],
        Expr::CompoundIdentifier(path) => path,
        _ => return None,
    };
    Some(Name::new(parts.into_iter().map(|part| part.value)).to_string())
}

/// The `time_window` column: a struct of each windowed feature's kind of window and its lengths.
fn windows(windowed: &[Option<&Windowed>]) -> Result<ArrayRef> {
    // The least unit that SQL has is the millisecond, so nothing is cut off.
    let milliseconds = |part: fn(WindowSpec) -> Option<Duration>| -> ArrayRef {
        Arc::new(
            windowed
                .iter()
                .map(|&windowed| Some(part(windowed?.window)?.0 / 1000))
                .collect::<Int64Array>(),
        )
    };
    let fields = [
        (
            "kind",
            text_column(windowed, |&windowed| {
                Some(windowed?.window.kind().to_lowercase())
            }),
        ),
        ("duration_ms", milliseconds(|window| window.duration)),
        ("slide_ms", milliseconds(|window| window.period)),
        ("offset_ms", milliseconds(|window| Some(window.offset))),
        ("delay_ms", milliseconds(|window| Some(window.delay))),
    ];
    struct_column(windowed.iter().map(Option::is_some), fields)
}

/// The `request` column: a struct of each request feature's column and type.
fn requests(features: &[Feature]) -> Result<ArrayRef> {
    let requests: Vec<Option<(&String, &String)>> = features
        .iter()
        .map(|feature| match &feature.definition.0 {
            DefinitionKind::Request { column, data_type } => Some((column, data_type)),
            DefinitionKind::Windowed(_) | DefinitionKind::Derived { .. } => None,
        })
        .collect();
    let fields = [
        (
            "name",
            text_column(&requests, |request| {
                request.map(|(column, _)| column.clone())
            }),
        ),
        (
            "data_type",
            text_column(&requests, |request| {
                request.map(|(_, data_type)| data_type.clone())
            }),
        ),
    ];
    struct_column(requests.iter().map(Option::is_some), fields)
}
