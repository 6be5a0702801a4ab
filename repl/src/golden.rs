//! Golden files in the sqllogictest format: `tarn test`.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use sqllogictest::{
    AsyncDB, DBOutput, DefaultColumnType, Runner, default_normalizer, default_validator,
    strict_column_validator,
};
use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::arrow::datatypes::{DataType, Schema};
use tarn_engine::{Engine, EngineBuilder, Error, Session};

use crate::output::{cells, printable};
use crate::report::to_stderr;
use crate::stop::EarlyExit;

/// The `.slt` files at `path`, in the order of their names.
pub fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    for entry in path.read_dir()? {
        let path = entry?.path();
        if path.is_dir() || path.extension().is_some_and(|extension| extension == "slt") {
            found.extend(files(&path)?);
        }
    }
    found.sort();
    Ok(found)
}

/// Checks one file in a throwaway warehouse, or with `update` rewrites its expected results.
///
/// Each `connection` of the file gets its own engine from `builder`, as another process would.
/// The statement `\user name` gives a connection a new session, as that user.
pub async fn run_file(
    path: &Path,
    update: bool,
    builder: impl Fn() -> EngineBuilder,
) -> Result<(), String> {
    // Read the file here first, since sqllogictest panics on one that it cannot read.
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let mut runner = Runner::new(|| async {
        let engine = builder().warehouse(folder.path()).open().await?;
        Ok(GoldenConnection {
            session: engine.session("admin")?,
            engine,
        })
    });
    if update && text.len() > 8 {
        let updated = runner
            .update_test_file(
                path,
                " ",
                default_validator,
                default_normalizer,
                strict_column_validator,
            )
            .await;
        return updated.map_err(|error| error.to_string());
    }
    runner.with_column_validator(strict_column_validator);
    runner
        .run_file_async(path)
        .await
        .map_err(|error| error.display(false).to_string())
}

/// Runs every `.slt` file at `paths`, and reports each failure and then the totals.
pub(crate) async fn run_all(
    paths: &[PathBuf],
    update: bool,
    builder: impl Fn() -> EngineBuilder,
) -> Result<(), EarlyExit> {
    let mut passed = 0;
    let mut failed = 0;
    for path in paths {
        let found = files(path).map_err(|error| {
            EarlyExit::Failed(format!("error: cannot read {}: {error}", path.display()))
        })?;
        for file in found {
            match run_file(&file, update, &builder).await {
                Ok(()) => passed += 1,
                Err(report) => {
                    failed += 1;
                    to_stderr(&report);
                }
            }
        }
    }
    let summary = format!(
        "{passed} {}, {failed} failed",
        if update { "updated" } else { "passed" }
    );
    match (passed, failed) {
        (0, 0) => Err(EarlyExit::Failed(
            "error: there is no .slt file there".into(),
        )),
        (_, 0) => {
            to_stderr(&summary);
            Ok(())
        }
        _ => Err(EarlyExit::Failed(summary)),
    }
}

/// One `connection` of a golden file.
struct GoldenConnection {
    engine: Engine,
    session: Session,
}

#[async_trait]
impl AsyncDB for GoldenConnection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        if let Some(user) = sql.strip_prefix("\\user ") {
            self.session = self.engine.session(user.trim())?;
            return Ok(DBOutput::StatementComplete(0));
        }
        let batches = self.session.sql(sql).await?;
        if batches.status().is_some() {
            return Ok(DBOutput::StatementComplete(0));
        }
        let schema = batches.schema().clone();
        output(&schema, &batches.collect().await?)
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "tarn"
    }
}

/// A query's result as a golden file has it.
pub fn output(
    schema: &Schema,
    batches: &[RecordBatch],
) -> Result<DBOutput<DefaultColumnType>, Error> {
    let types = schema
        .fields()
        .iter()
        .map(|field| column_type(field.data_type()))
        .collect();
    let mut rows = Vec::new();
    for batch in batches {
        rows.extend(cells(batch)?.into_iter().flat_map(lines));
    }
    Ok(DBOutput::Rows { types, rows })
}

fn column_type(data_type: &DataType) -> DefaultColumnType {
    match data_type {
        _ if data_type.is_integer() => DefaultColumnType::Integer,
        _ if data_type.is_numeric() => DefaultColumnType::FloatingPoint,
        _ => DefaultColumnType::Text,
    }
}

/// The lines of a golden file for one row. If the last column holds several lines of text, as a
/// plan does, they follow the row, each after a `|`.
fn lines(mut row: Vec<Option<String>>) -> Vec<Vec<String>> {
    let last = row
        .pop_if(|last| last.as_ref().is_some_and(|text| text.contains('\n')))
        .flatten()
        .unwrap_or_default();
    let cell = |cell: Option<String>| {
        cell.map_or("NULL".into(), |text| {
            if text.trim().is_empty() {
                "(empty)".into()
            } else {
                printable(&text).into()
            }
        })
    };
    let below = last
        .lines()
        .map(|line| vec![format!("| {}", printable(line))]);
    std::iter::once(row.into_iter().map(cell).collect::<Vec<_>>())
        .filter(|row| !row.is_empty())
        .chain(below)
        .collect()
}
