//! What materializations tell of themselves and their runs.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, TimestampMicrosecondArray,
};
use tarn_common::{Name, Outcome, Result, text_column, texts_column};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_windows::Micros;

use crate::define::Detail;
use crate::host::{Host, Writer};
use crate::plan::find_materialization;
use crate::statement::Statement;
use crate::stored::{Materialization, RunReport, comma_separated};

pub enum ShowMaterializations {
    List(Option<Name>),
    Runs(Name),
}

#[async_trait]
impl Statement for ShowMaterializations {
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
    all: &[Materialization],
    detail: Detail,
) -> Result<Outcome> {
    let flags = |flag: fn(&Materialization) -> bool| {
        Arc::new(
            all.iter()
                .map(|each| Some(flag(each)))
                .collect::<BooleanArray>(),
        ) as ArrayRef
    };
    let tables = |each: &Materialization| {
        (!each.offline.is_empty())
            .then(|| comma_separated(each.offline.iter().map(|table| &table.name)))
    };
    let last = all
        .iter()
        .map(|each| Ok(host.runs(&each.name, 1)?.pop()))
        .collect::<Result<Vec<_>>>()?;
    let mut columns = vec![
        ("name", text_column(all, |each| each.name.base().to_owned())),
        (
            "features",
            text_column(all, |each| {
                comma_separated(each.features.iter().map(Name::base))
            }),
        ),
        ("offline", flags(|each| !each.offline.is_empty())),
        ("online", flags(Materialization::is_online)),
        ("offline_tables", text_column(all, tables)),
        (
            "as_of",
            instants(
                all.iter()
                    .map(|each| Some(each.as_of).filter(|_| !each.is_streaming())),
            ),
        ),
        ("store", text_column(all, |each| each.store.clone())),
        (
            "trigger",
            text_column(all, |each| each.trigger.as_ref().map(ToString::to_string)),
        ),
        ("paused", flags(|each| each.paused)),
        (
            "next_run",
            instants(all.iter().map(|each| each.due.filter(|_| !each.paused))),
        ),
        (
            "last_run",
            text_column(&last, |run| run.as_ref().map(RunReport::status)),
        ),
        (
            "schema",
            text_column(all, |each| Name::new(each.name.qualifier()).to_string()),
        ),
    ];
    if detail == Detail::Extended {
        let features =
            |each: &Materialization| Vec::from_iter(each.features.iter().map(Name::to_string));
        let tables = |each: &Materialization| {
            Vec::from_iter(each.offline.iter().map(|table| table.name.to_string()))
        };
        columns.extend([
            ("feature_names", texts_column(all, features)?),
            ("offline_table_names", texts_column(all, tables)?),
        ]);
    }
    Outcome::rows(columns)
}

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
