//! Rows that a caller supplies, either to append to a table or to query as a `TEMP` table.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use tarn_catalog::Kind;
use tarn_common::batch::batch_bytes;
use tarn_common::convert::{check_fits, exactly_expr};
use tarn_common::rows::scan_of;
use tarn_common::threads::on_thread;
use tarn_common::{Error, ErrorKind, Name, Result, column_index, distinct_names};
use tarn_dialect::syntax::{CreateOptions, parse};
use tarn_tables::{Files, Format, Location, TextOptions};
use tracing::Instrument;

use super::attempts::run_attempts;
use super::json_lines::json_lines;
use super::statement_log::StatementLog;
use crate::resolve::{Need, Resolver};
use crate::statement::{self, Claim, NameSlot};
use crate::warehouse::{
    Connection, Context, Storage, TEMPORARY, TableDefinition, appendable_delta, conflict, to_json,
};

/// Rows to append or upload, in one of the supported formats.
#[derive(Debug)]
pub enum Rows {
    /// Batches of this schema.
    Arrow(SchemaRef, Vec<RecordBatch>),
    /// JSON text with one object on each line.
    JsonLines(Vec<u8>),
    /// The bytes of a CSV file, which are read as `FROM 'file.csv'` reads them.
    Csv(Vec<u8>),
    /// The bytes of a Parquet file.
    Parquet(Vec<u8>),
}

/// Reads a name that a caller passed outside SQL. A valid SQL name with quotes is read as SQL reads
/// it. Any other text, such as `my-endpoint`, is split at its dots.
pub fn name_of(text: &str) -> Name {
    match parse(text, |parser| parser.name()) {
        Ok(name) if text.contains(['`', '"']) => Name::new(name.parts),
        _ => Name::new(text.split('.')),
    }
}

/// Implements `Session::append`.
pub fn start_append(
    session: &Connection,
    table: &str,
    rows: Rows,
) -> BoxFuture<'static, Result<u64>> {
    start(session, "APPEND TO", table, rows, |context, name, rows| {
        Box::pin(append(context, name, rows))
    })
}

/// Implements `Session::upload`.
pub fn start_upload(
    session: &Connection,
    name: &str,
    rows: Rows,
) -> BoxFuture<'static, Result<u64>> {
    start(session, "UPLOAD AS", name, rows, |context, name, rows| {
        Box::pin(upload(context, name, rows))
    })
}

/// Runs `work` as a statement, with retries. The log shows `verb` and `name` as its text.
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

/// Decodes `rows` into batches, in the types that they declare or that are inferred from them, and
/// grows `memory` by their size.
async fn read(
    context: &Context,
    rows: &Rows,
    memory: &MemoryReservation,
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

    // Write the bytes to a file, so that they are read exactly as a query would read that file.
    let folder = tempfile::tempdir()?;
    let state = &context.defaults;
    let path = folder.path().canonicalize()?.join("upload");
    tokio::fs::write(&path, bytes).await?;
    let files = Files {
        location: Location::Local(path.clone()),
        format: Some(format),
        options: TextOptions::default(),
    };
    let scan_file = async {
        let plan = state
            .create_physical_plan(&files.scan(state, &Name::new(["upload"]), None).await?)
            .await?;
        let batches = execute_stream(plan, state.task_ctx())?;
        let schema = batches.schema();
        let counted =
            batches.and_then(async |batch| memory.try_grow(batch_bytes(&batch)).map(|()| batch));
        Ok((schema, counted.try_collect().await?))
    };

    // A file that cannot be read is the fault of the caller's bytes, and its path means nothing to
    // the caller.
    scan_file.await.map_err(|error: Error| {
        let kind = match error.kind() {
            ErrorKind::Storage => ErrorKind::Invalid,
            kind => kind,
        };
        let message = error
            .message()
            .replace(&*path.to_string_lossy(), "the upload");
        Error::of_kind(kind, message).with_help(error.help())
    })
}

/// Makes one attempt to store `rows` as the `TEMP` table `name`, and returns their number.
async fn upload(context: &Context, name: Name, rows: Arc<Rows>) -> Result<u64> {
    let names = Resolver::of_caller(context)?;
    let memory =
        MemoryConsumer::new("TEMP TABLE").register(&context.state.runtime_env().memory_pool);
    let (schema, batches) = read(context, &rows, &memory).await?;
    distinct_names(schema.fields().iter().map(|field| field.name()))?;
    let count = batches.iter().map(RecordBatch::num_rows).sum::<usize>() as u64;

    // Drop the metadata that other programs put on columns, or it would appear in every result.
    let bare_fields = schema
        .fields()
        .iter()
        .map(|field| Field::new(field.name(), field.data_type().clone(), true));
    let bare_schema = Arc::new(Schema::new(bare_fields.collect::<Vec<_>>()));
    let batches = batches
        .into_iter()
        .map(|batch| RecordBatch::try_new(Arc::clone(&bare_schema), batch.columns().to_vec()));
    let rows = scan_of(Arc::clone(&bare_schema), batches.collect::<Result<_, _>>()?)?;

    // Define the table as `CREATE OR REPLACE TEMP TABLE` would.
    let creation = CreateOptions {
        replace: true,
        temporary: true,
        if_absent: false,
    };
    let Claim::Granted(slot) = NameSlot::claim(&names, Kind::Table, &name, creation)? else {
        return Err(conflict());
    };
    let definition = to_json(&TableDefinition {
        storage: Storage::Uploaded,
        columns: Vec::new(),
    })?;
    let change = slot
        .check(&names, None, definition, Vec::new(), Some(rows.clone()))
        .await?;
    slot.fill(&names, &change, "")?;

    // The session keeps the rows, and their memory reservation, under the table's id.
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

/// Makes one attempt to append `rows` to the table `name`, and returns their number.
async fn append(context: &Context, name: Name, rows: Arc<Rows>) -> Result<u64> {
    let names = Resolver::of_caller(context)?;
    let object = names.resolve(Kind::Table, &name, Need::Modify)?;
    let delta = appendable_delta(context, &object).await?;
    let declared = delta.declared()?;
    let columns = delta.schema()?;
    let memory = MemoryConsumer::new("append").register(&context.state.runtime_env().memory_pool);
    let memory = Arc::new(memory);

    // Decode the rows into parts, each with one set of columns. Only JSON can have several.
    let parts = match &*rows {
        Rows::JsonLines(_) => {
            let rows = Arc::clone(&rows);
            let columns = Arc::clone(&columns);
            let declared = declared.clone();
            let memory = Arc::clone(&memory);
            on_thread(move || {
                if let Rows::JsonLines(bytes) = &*rows {
                    json_lines(bytes, &columns, &declared, &memory)
                } else {
                    Ok(Vec::new())
                }
            })
            .await?
        }
        _ => vec![read(context, &rows, &memory).await?],
    };

    // Give each part the table's defaults and types, and union the parts for a single commit.
    let mut combined: Option<LogicalPlanBuilder> = None;
    for (schema, batches) in parts {
        distinct_names(schema.fields().iter().map(|field| field.name()))?;
        let given = schema
            .fields()
            .iter()
            .map(|field| column_index(&columns, field.name()))
            .collect::<Result<Vec<_>>>()?;
        let part = statement::with_defaults(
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
            .map(|(column, field)| {
                let (_, given_field) = column;
                check_fits(given_field.data_type(), field)
                    .map(|()| exactly_expr(Expr::from(column), field).alias(field.name()))
            });
        let part =
            LogicalPlanBuilder::from(part.clone()).project(typed.collect::<Result<Vec<_>>>()?)?;
        combined = Some(match combined {
            Some(earlier) => earlier.union(part.build()?)?,
            None => part,
        });
    }

    let Some(combined) = combined else {
        return Ok(0);
    };
    statement::append(&names, &object, &delta, combined.build()?, false).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_quotes_keep_a_dot_inside_a_part_of_a_name() {
        assert_eq!(name_of("main.my-endpoint").parts, ["main", "my-endpoint"]);
        assert_eq!(name_of("main.`a.b`").parts, ["main", "a.b"]);
    }
}
