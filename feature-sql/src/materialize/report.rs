//! Materializations and their runs as rows: for `SHOW MATERIALIZATIONS`, `SHOW RUNS` and the result
//! of a run.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, TimestampMicrosecondArray,
};
use tarn_common::{Name, Outcome, Result, text_column, texts_column};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_windows::Micros;

use crate::define::Detail;
use crate::host::{Host, Writer};
use crate::plan::find_materialization;
use crate::statement::FeatureStatementKind;
use crate::stored::{Materialization, RunReport, comma_separated};

/// `SHOW MATERIALIZATIONS [IN schema]` or `SHOW RUNS FOR name`.
pub enum ShowMaterializations {
    List(Option<Name>),
    Runs(Name),
}

impl FeatureStatementKind for ShowMaterializations {
    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "SHOW MATERIALIZATIONS, SHOW RUNS",
            &["SHOW MATERIALIZATIONS [IN schema]", "SHOW RUNS FOR name"],
            &["SHOW RUNS FOR weekly;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("SHOW RUNS") {
            parser.expect("FOR")?;
            return Ok(Some(Self::Runs(parser.name()?)));
        }
        parser
            .take("SHOW MATERIALIZATIONS")
            .then(|| parser.scope().map(Self::List))
            .transpose()
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        let host = writer.host();
        match self {
            Self::List(schema) => describe_materializations(
                host,
                &host.list_materializations(schema.as_ref())?,
                Detail::Plain,
            ),
            Self::Runs(name) => show_runs(host, &name),
        }
    }
}

/// A column of timestamps in UTC.
pub fn instants(times: impl Iterator<Item = Option<Micros>>) -> ArrayRef {
    Arc::new(
        times
            .collect::<TimestampMicrosecondArray>()
            .with_timezone("UTC"),
    )
}

/// A row for each materialization.
pub fn describe_materializations(
    host: &dyn Host,
    records: &[Materialization],
    detail: Detail,
) -> Result<Outcome> {
    let flags = |flag: fn(&Materialization) -> bool| {
        Arc::new(
            records
                .iter()
                .map(|record| Some(flag(record)))
                .collect::<BooleanArray>(),
        ) as ArrayRef
    };
    let tables = |record: &Materialization| {
        (!record.offline.is_empty())
            .then(|| comma_separated(record.offline.iter().map(|table| &table.name)))
    };
    let last_reports = records
        .iter()
        .map(|record| Ok(host.runs(&record.name, 1)?.pop()))
        .collect::<Result<Vec<_>>>()?;
    let mut columns = vec![
        (
            "name",
            text_column(records, |record| record.name.base().to_owned()),
        ),
        (
            "features",
            text_column(records, |record| {
                comma_separated(record.features.iter().map(Name::base))
            }),
        ),
        ("offline", flags(|record| !record.offline.is_empty())),
        ("online", flags(Materialization::is_online)),
        ("offline_tables", text_column(records, tables)),
        (
            "as_of",
            instants(
                records
                    .iter()
                    .map(|record| Some(record.as_of).filter(|_| !record.is_streaming())),
            ),
        ),
        ("store", text_column(records, |record| record.store.clone())),
        (
            "trigger",
            text_column(records, |record| {
                record.trigger.as_ref().map(ToString::to_string)
            }),
        ),
        ("paused", flags(|record| record.paused)),
        (
            "next_run",
            instants(
                records
                    .iter()
                    .map(|record| record.due.filter(|_| !record.paused)),
            ),
        ),
        (
            "last_run",
            text_column(&last_reports, |run| run.as_ref().map(RunReport::status)),
        ),
        (
            "schema",
            text_column(records, |record| {
                Name::new(record.name.qualifier()).to_string()
            }),
        ),
    ];
    if detail == Detail::Extended {
        let features =
            |record: &Materialization| Vec::from_iter(record.features.iter().map(Name::to_string));
        let tables = |record: &Materialization| {
            Vec::from_iter(record.offline.iter().map(|table| table.name.to_string()))
        };
        columns.extend([
            ("feature_names", texts_column(records, features)?),
            ("offline_table_names", texts_column(records, tables)?),
        ]);
    }
    Outcome::rows(columns)
}

/// A row for each report of a materialization, the latest first.
fn show_runs(host: &dyn Host, name: &Name) -> Result<Outcome> {
    let runs = host.runs(&find_materialization(host, name)?.name, u32::MAX)?;
    let mode = |run: &RunReport| {
        (!run.has_failed()).then(|| {
            if run.reason.is_some() {
                "full"
            } else {
                "incremental"
            }
            .to_owned()
        })
    };
    Outcome::rows([
        (
            "run",
            Arc::new(
                runs.iter()
                    .map(|run| Some(i64::from(run.committed?.0)))
                    .collect::<Int64Array>(),
            ) as ArrayRef,
        ),
        ("status", text_column(&runs, RunReport::status)),
        ("cause", text_column(&runs, |run| run.cause.clone())),
        ("mode", text_column(&runs, mode)),
        ("reason", text_column(&runs, |run| run.reason.clone())),
        (
            "as_of",
            instants(runs.iter().map(|run| Some(run.committed?.1))),
        ),
        (
            "started",
            instants(runs.iter().map(|run| Some(run.started))),
        ),
        (
            "seconds",
            Arc::new(
                runs.iter()
                    .map(|run| Some((run.ended - run.started) as f64 / 1e6))
                    .collect::<Float64Array>(),
            ),
        ),
        ("error", text_column(&runs, |run| run.error.clone())),
    ])
}

/// What a run has written: a row for each feature and store.
pub fn targets(run: &Materialization) -> Result<Outcome> {
    let mut rows = Vec::new();
    for feature in &run.features {
        let tables = run
            .offline
            .iter()
            .filter(|table| table.features.contains(feature));
        rows.extend(tables.map(|table| (feature, "offline", &table.name)));
        rows.extend(run.is_online().then_some((feature, "online", &run.name)));
    }
    Outcome::rows([
        ("feature", text_column(&rows, |row| row.0.base().to_owned())),
        ("store", text_column(&rows, |row| row.1.to_owned())),
        ("target", text_column(&rows, |row| row.2.to_string())),
        ("as_of", instants(rows.iter().map(|_| Some(run.as_of)))),
    ])
}
