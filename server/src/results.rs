//! A statement's rows as a response: buffered as JSON, or streamed as Arrow.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::json;
use tarn_common::threads::cancelled;
use tarn_engine::arrow::array::{RecordBatch, RecordBatchOptions};
use tarn_engine::arrow::compute::cast;
use tarn_engine::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use tarn_engine::arrow::ipc::writer::StreamWriter;
use tarn_engine::{Batches, Error, JsonRows, MemoryReservation, Result, type_name};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, timeout_at};

use crate::blocking;
use crate::failure::Failure;

/// The media type of an Arrow IPC stream.
pub const ARROW: &str = "application/vnd.apache.arrow.stream";
/// A JSON answer is held until it is whole, so that an error can still be its status.
const MAX_JSON_BYTES: usize = 128 << 20;

/// Waits for `work`, and cancels it with an error at `deadline`.
pub async fn in_time<T>(
    deadline: Instant,
    work: impl Future<Output = Result<T>>,
) -> Result<T, Failure> {
    let late = |_| {
        Failure::invalid(
            "the statement ran past the server's limit (--statement-timeout), and was cancelled",
        )
    };
    timeout_at(deadline, work)
        .await
        .map_err(late)?
        .map_err(Failure::of_statement)
}

/// The rows of a running statement, within the request's limits on time and rows.
pub struct ResultStream {
    pub batches: Batches,
    pub deadline: Instant,
    pub rows_left: usize,
    /// Whether there were more rows than were asked for.
    pub is_truncated: bool,
    /// The user's permit, which is held until the last row has been read.
    pub _permit: OwnedSemaphorePermit,
}

impl ResultStream {
    /// The next batch, cut to the limit on rows.
    async fn next(&mut self) -> Result<Option<RecordBatch>, Failure> {
        if self.is_truncated {
            return Ok(None);
        }

        // Tokio does not check a timeout while batches are always ready, so check it here.
        if Instant::now() > self.deadline {
            return in_time(self.deadline, std::future::pending()).await;
        }
        let Some(batch) = in_time(self.deadline, self.batches.try_next()).await? else {
            return Ok(None);
        };
        let rows = batch.num_rows().min(self.rows_left);
        self.rows_left -= rows;
        self.is_truncated = rows < batch.num_rows();
        Ok(Some(batch.slice(0, rows)))
    }

    /// Responds with one JSON object that has the columns and all the rows.
    pub async fn into_json(mut self, memory: MemoryReservation) -> Result<Response, Failure> {
        let schema = self.batches.schema();
        let mut rows = JsonRows::objects(&schema);
        let columns = rows
            .names()
            .iter()
            .zip(schema.fields())
            .map(|(name, field)| json!({"name": name, "type": type_name(field.data_type())}));
        let mut out = format!(
            r#"{{"columns":{},"rows":["#,
            json!(columns.collect::<Vec<_>>())
        )
        .into_bytes();

        // Encode each batch on a blocking thread, which hands the encoder and the buffer back.
        while let Some(batch) = self.next().await? {
            (rows, out) =
                blocking(move || Ok(rows.write(&batch, &mut out).map(|()| (rows, out))?)).await?;
            if out.len() > MAX_JSON_BYTES {
                let message = format!(
                    "the result is past the limit of {} MiB of JSON; \
                     ask for {ARROW}, or for fewer rows",
                    MAX_JSON_BYTES >> 20
                );
                return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
            }
            // The buffer grows by doubling, and the allocator keeps the one before for a while.
            memory
                .try_resize(out.capacity() / 2 * 3)
                .map_err(Error::from)?;
        }

        out.push(b']');
        if let Some(status) = self.batches.status() {
            out.extend(format!(r#","status":{}"#, json!(status)).bytes());
        }
        if self.is_truncated {
            out.extend(br#","truncated":true"#);
        }
        out.push(b'}');
        Ok(([(header::CONTENT_TYPE, "application/json")], out).into_response())
    }

    /// Responds with an Arrow stream. It waits for the first batch before it sends the status,
    /// since most errors come with that batch.
    pub async fn into_arrow(mut self) -> Result<Response, Failure> {
        let status: HashMap<_, _> = self
            .batches
            .status()
            .map(|status| ("status".into(), status.into()))
            .into_iter()
            .collect();
        let schema = Arc::new(Schema::new_with_metadata(
            self.batches
                .schema()
                .fields()
                .iter()
                .map(plain)
                .collect::<Vec<_>>(),
            status,
        ));
        let first = self.next().await?;
        let writer = StreamWriter::try_new(Vec::new(), &schema).map_err(Error::from)?;

        // The batches are read in a task of their own. The body is polled only while the client
        // reads, and the statement must end at its deadline even if the client does not.
        let (sender, mut receiver) = mpsc::channel(1);
        let sending = tokio::spawn(async move {
            tokio::select! {
                sent = self.send_arrow(writer, schema, first, &sender) => sent,
                () = sender.closed() => Ok(()),
            }
        });
        let last = async {
            let sent = sending
                .await
                .unwrap_or_else(|panic| Err(Error::from(panic).into()));
            stream::iter(sent.err().map(|failure| broken_off(&failure)))
        };
        let parts =
            stream::poll_fn(move |task| receiver.poll_recv(task)).chain(last.flatten_stream());
        let body = Body::from_stream(parts.map(Ok::<_, Infallible>));
        Ok(([(header::CONTENT_TYPE, ARROW)], body).into_response())
    }

    /// Sends `batch` and those after it, and then the end of the stream.
    async fn send_arrow(
        &mut self,
        mut writer: ArrowStreamWriter,
        schema: SchemaRef,
        mut batch: Option<RecordBatch>,
        body: &mpsc::Sender<Vec<u8>>,
    ) -> Result<(), Failure> {
        loop {
            let schema = Arc::clone(&schema);
            let (bytes, unfinished) = blocking(move || Ok(encode(writer, &schema, batch)?)).await?;
            let sent = body.send(bytes).map_err(|_| cancelled());
            in_time(self.deadline, sent).await?;
            let Some(unfinished) = unfinished else {
                return Ok(());
            };
            writer = unfinished;
            batch = self.next().await?;
        }
    }
}

type ArrowStreamWriter = StreamWriter<Vec<u8>>;

/// Encodes a batch, or with `None` the end of the stream. Returns the writer too, unless the stream
/// has ended.
fn encode(
    mut writer: ArrowStreamWriter,
    schema: &SchemaRef,
    batch: Option<RecordBatch>,
) -> Result<(Vec<u8>, Option<ArrowStreamWriter>)> {
    let Some(batch) = batch else {
        return Ok((writer.into_inner()?, None));
    };
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| cast(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    writer.write(&RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns.collect::<Result<_, _>>()?,
        &options,
    )?)?;
    Ok((std::mem::take(writer.get_mut()), Some(writer)))
}

/// A last message that no Arrow reader accepts, so that none takes half a result for all of it.
fn broken_off(failure: &Failure) -> Vec<u8> {
    let text = format!("\ntarn-error:{}", failure.to_json());
    [
        &[0xff; 4],
        &(text.len() as u32).to_le_bytes(),
        text.as_bytes(),
    ]
    .concat()
}

/// Replaces views and dictionaries in `field` with plain types, since many Arrow programs cannot
/// work with string views.
fn plain(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8View => DataType::Utf8,
        DataType::BinaryView => DataType::Binary,
        DataType::Dictionary(_, values) => {
            return plain(&Arc::new(Field::new(
                field.name(),
                (**values).clone(),
                true,
            )));
        }
        DataType::List(item) => DataType::List(plain(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        DataType::Map(entries, sorted) => DataType::Map(plain(entries), *sorted),
        other => other.clone(),
    };
    Arc::new(Field::new(field.name(), data_type, field.is_nullable()))
}
