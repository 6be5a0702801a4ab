//! Rows that a caller brings along: to append to a table, or to query as a `TEMP` one.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use tarn_catalog::Kind;
use tarn_common::batch::batch_bytes;
use tarn_common::convert::{check_fits, exactly_expr};
use tarn_common::rows::json::{self, Members, Unknown};
use tarn_common::rows::{decode_rows, scan_of};
use tarn_common::threads::on_thread;
use tarn_common::{Error, Name, Result, column_index, distinct_names};
use tarn_dialect::syntax::{Creation, parse};
use tarn_tables::{ColumnSpec, Files, Format, Location, TextOptions};
use tracing::Instrument;

use super::attempts::run_attempts;
use super::statement_log::StatementLog;
use crate::resolve::{Need, Resolver};
use crate::statement::{self, Claim, Slot};
use crate::warehouse::{
    Connection, Context, Storage, TEMPORARY, Table, conflict, to_json, writable_delta,
};

/// Rows in one of the forms that callers have them in.
#[derive(Debug)]
pub enum Rows {
    /// Batches of this schema.
    Arrow(SchemaRef, Vec<RecordBatch>),
    /// An object on each line.
    JsonLines(Vec<u8>),
    /// The bytes of a file, which are read as `FROM 'file.csv'` reads them.
    Csv(Vec<u8>),
    /// The bytes of a file.
    Parquet(Vec<u8>),
}

/// A name as SQL writes it. Text that is none, such as `my-endpoint`, is cut at its dots.
pub fn name_of(text: &str) -> Name {
    Name::new(
        parse(text, |parser| parser.name())
            .ok()
            .filter(|_| text.contains(['`', '"']))
            .map_or_else(
                || text.split('.').map(String::from).collect(),
                |name| name.parts,
            ),
    )
}

/// `Session::append`
pub fn start_append(
    session: &Connection,
    table: &str,
    rows: Rows,
) -> BoxFuture<'static, Result<u64>> {
    start(session, "APPEND TO", table, rows, |context, name, rows| {
        Box::pin(append(context, name, rows))
    })
}

/// `Session::upload`
pub fn start_upload(
    session: &Connection,
    name: &str,
    rows: Rows,
) -> BoxFuture<'static, Result<u64>> {
    start(session, "UPLOAD AS", name, rows, |context, name, rows| {
        Box::pin(upload(context, name, rows))
    })
}

/// Runs `work` as a statement, which logs call `verb` and the name.
fn start(
    session: &Connection,
    verb: &str,
    name: &str,
    rows: Rows,
    work: for<'a> fn(&'a Context, Name, Arc<Rows>) -> BoxFuture<'a, Result<u64>>,
) -> BoxFuture<'static, Result<u64>> {
    let name = name_of(name);
    let rows = Arc::new(rows);
    let log = StatementLog::begin(session, &format!("{verb} {name}"));
    let attempts = run_attempts(
        session.clone(),
        Box::new(move |context| work(context, name.clone(), Arc::clone(&rows))),
    );
    Box::pin(async move {
        let count = attempts.instrument(log.span.clone()).await;
        log.finish(&count);
        count
    })
}

/// The rows in memory, with the types that they have by themselves.
async fn read(
    context: &Context,
    rows: &Rows,
    memory: &datafusion::execution::memory_pool::MemoryReservation,
) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let (format, bytes) = match rows {
        Rows::Arrow(schema, batches) => {
            memory.try_grow(batches.iter().map(batch_bytes).sum())?;
            return Ok((Arc::clone(schema), batches.clone()));
        }
        Rows::JsonLines(bytes) => (Format::Json, bytes),
        Rows::Csv(bytes) => (Format::Csv, bytes),
        Rows::Parquet(bytes) => (Format::Parquet, bytes),
    };
    let folder = tempfile::tempdir()?;
    let (state, path) = (
        &context.defaults,
        folder.path().canonicalize()?.join("upload"),
    );
    tokio::fs::write(&path, bytes).await?;
    let files = Files {
        location: Location::Local(path.clone()),
        format: Some(format),
        options: TextOptions::default(),
    };
    let batches = async {
        let plan = state
            .create_physical_plan(&files.scan(state, &Name::new(["upload"]), None).await?)
            .await?;
        let batches = execute_stream(plan, state.task_ctx())?;
        let (schema, counted) = (
            batches.schema(),
            batches.and_then(async |batch| memory.try_grow(batch_bytes(&batch)).map(|()| batch)),
        );
        Ok((schema, counted.try_collect().await?))
    };
    batches.await.map_err(|error: Error| {
        let kind = if error.kind() == tarn_common::ErrorKind::Storage {
            tarn_common::ErrorKind::Invalid
        } else {
            error.kind()
        };
        Error::of_kind(
            kind,
            error
                .message()
                .replace(&*path.to_string_lossy(), "the upload"),
        )
        .with_help(error.help())
    })
}

async fn upload(context: &Context, name: Name, rows: Arc<Rows>) -> Result<u64> {
    let names = Resolver::of_caller(context)?;
    let memory =
        MemoryConsumer::new("TEMP TABLE").register(&context.state.runtime_env().memory_pool);
    let (schema, batches) = read(context, &rows, &memory).await?;
    distinct_names(schema.fields().iter().map(|field| field.name()))?;
    let count = batches.iter().map(RecordBatch::num_rows).sum::<usize>() as u64;
    // Other programs' notes on the columns would follow them into every result.
    let bare = schema
        .fields()
        .iter()
        .map(|field| Field::new(field.name(), field.data_type().clone(), true));
    let bare = Arc::new(Schema::new(bare.collect::<Vec<_>>()));
    let batches = batches
        .into_iter()
        .map(|batch| RecordBatch::try_new(Arc::clone(&bare), batch.columns().to_vec()));
    let rows = scan_of(Arc::clone(&bare), batches.collect::<Result<_, _>>()?)?;

    let creation = Creation {
        replace: true,
        temporary: true,
        if_absent: false,
    };
    let Claim::Place(slot) = Slot::claim(&names, Kind::Table, &name, creation)? else {
        return Err(conflict());
    };
    let definition = to_json(&Table {
        storage: Storage::Uploaded,
        columns: Vec::new(),
    })?;
    let change = slot
        .check(&names, None, definition, Vec::new(), Some(rows.clone()))
        .await?;
    slot.fill(&names, &change, "")?;
    let object = context
        .find(TEMPORARY, Kind::Table, name.base())?
        .ok_or_else(conflict)?;
    context
        .session
        .local()
        .uploads
        .insert(object.id, (rows, memory));
    Ok(count)
}

async fn append(context: &Context, name: Name, rows: Arc<Rows>) -> Result<u64> {
    let names = Resolver::of_caller(context)?;
    let object = names.resolve(Kind::Table, &name, Need::Modify)?;
    let delta = writable_delta(context, &object).await?;
    let declared = delta.declared()?;
    let (columns, memory) = (
        delta.schema()?,
        MemoryConsumer::new("append").register(&context.state.runtime_env().memory_pool),
    );
    let parts = match &*rows {
        Rows::JsonLines(_) => {
            let (rows, columns, declared) =
                (Arc::clone(&rows), Arc::clone(&columns), declared.clone());
            on_thread(move || {
                if let Rows::JsonLines(bytes) = &*rows {
                    json_lines(bytes, &columns, &declared)
                } else {
                    Ok(Vec::new())
                }
            })
            .await?
        }
        _ => vec![read(context, &rows, &memory).await?],
    };

    let mut all: Option<LogicalPlanBuilder> = None;
    for (schema, batches) in parts {
        distinct_names(schema.fields().iter().map(|field| field.name()))?;
        let given = schema
            .fields()
            .iter()
            .map(|field| column_index(&columns, field.name()))
            .collect::<Result<Vec<_>>>()?;
        let part = statement::completed(
            &names,
            scan_of(schema, batches)?,
            &columns,
            &declared,
            &given,
        )?;
        let typed = part
            .schema()
            .iter()
            .zip(columns.fields())
            .map(|(own, field)| {
                check_fits(own.1.data_type(), field)
                    .map(|()| exactly_expr(Expr::from(own), field).alias(field.name()))
            });
        let part =
            LogicalPlanBuilder::from(part.clone()).project(typed.collect::<Result<Vec<_>>>()?)?;
        all = Some(if let Some(all) = all {
            all.union(part.build()?)?
        } else {
            part
        });
    }
    let Some(all) = all else { return Ok(0) };
    statement::append(&names, &object, &delta, all.build()?, false).await
}

/// The lines in the table's types, grouped by the columns that they leave to their defaults.
fn json_lines(
    bytes: &[u8],
    columns: &Schema,
    declared: &[ColumnSpec],
) -> Result<Vec<(SchemaRef, Vec<RecordBatch>)>> {
    let text = std::str::from_utf8(bytes)
        .map_err(|error| Error::new(format!("the JSON is not UTF-8: {error}")))?;
    let defaulted: Vec<&str> = declared
        .iter()
        .filter(|column| column.default.is_some())
        .map(|column| column.name.as_str())
        .collect();
    let mut groups: BTreeMap<Vec<&str>, (Schema, Vec<Vec<u8>>)> = BTreeMap::new();
    for (line, number) in text
        .trim_start_matches('\u{feff}')
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty())
    {
        let mut add = || {
            let members: Members = json::parse(line)?;
            let absent = defaulted
                .iter()
                .copied()
                .filter(|name| matches!(members.get(name), Ok(None)))
                .collect();
            let (schema, rows) = groups.entry(absent).or_insert_with_key(|absent| {
                let given = columns
                    .fields()
                    .iter()
                    .filter(|field| !absent.contains(&field.name().as_str()));
                (
                    Schema::new(
                        given
                            .map(|field| Field::clone(field).with_nullable(true))
                            .collect::<Vec<_>>(),
                    ),
                    Vec::new(),
                )
            });
            let mut row = Vec::new();
            members
                .encode(schema.fields(), Unknown::Refuse, &mut row)
                .map(|()| rows.push(row))
        };
        add().map_err(|error| error.within(format_args!("line {number}")))?;
    }
    let part = |(schema, rows): (Schema, Vec<Vec<u8>>)| {
        let columns = decode_rows(
            rows.iter().map(Vec::as_slice),
            schema.fields(),
            &Vec::from_iter(0..schema.fields().len()),
        )?;
        let options =
            datafusion::arrow::array::RecordBatchOptions::new().with_row_count(Some(rows.len()));
        let batch = RecordBatch::try_new_with_options(Arc::new(schema), columns, &options)?;
        Ok((batch.schema(), vec![batch]))
    };
    groups.into_values().map(part).collect()
}
