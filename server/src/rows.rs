//! Rows in a request's body: appended to a table, or kept as a `TEMP` one.

use axum::Json;
use axum::extract::Request;
use axum::http::header;
use serde_json::{Value, json};
use tarn_engine::Rows;
use tarn_engine::arrow::ipc::reader::StreamReader;
use tarn_engine::arrow::ipc::root_as_message;

use crate::app::State;
use crate::blocking;
use crate::body::{self, Path};
use crate::caller::Caller;
use crate::failure::Failure;

/// `POST /tables/{name}/rows`
pub async fn append(
    app: State,
    caller: Caller,
    Path(name): Path<String>,
    request: Request,
) -> Result<Json<Value>, Failure> {
    let _turn = app.sessions.turn(&caller).await?;
    Ok(Json(
        json!({"rows": caller.session.fresh().append(&name, read(request).await?).await?}),
    ))
}

/// `PUT /sessions/{id}/tables/{name}`
pub async fn upload(
    app: State,
    caller: Caller,
    Path((id, name)): Path<(String, String)>,
    request: Request,
) -> Result<Json<Value>, Failure> {
    let (_turn, session) = (
        app.sessions.turn(&caller).await?,
        app.sessions.find(&caller, Some(&id))?,
    );
    Ok(Json(
        json!({"rows": session.upload(&name, read(request).await?).await?}),
    ))
}

/// Any type of content but these three is JSON Lines, so that `curl -d` works as it is.
async fn read(request: Request) -> Result<Rows, Failure> {
    let kind = request
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or_default()
        .to_lowercase();
    let bytes = body::read(request, body::MAX_ROWS_BYTES).await?;
    match kind.split(';').next().unwrap_or_default().trim() {
        crate::results::ARROW => blocking(move || arrow(&bytes)).await,
        "application/vnd.apache.parquet" => Ok(Rows::Parquet(bytes)),
        "text/csv" => Ok(Rows::Csv(bytes)),
        _ => Ok(Rows::JsonLines(bytes)),
    }
}

fn arrow(bytes: &[u8]) -> Result<Rows, Failure> {
    check_sizes(bytes).ok_or_else(|| {
        Failure::invalid("the body is not a whole Arrow stream without compression")
    })?;
    let decode = || {
        StreamReader::try_new(bytes, None).and_then(|reader| {
            Ok(Rows::Arrow(
                reader.schema(),
                reader.collect::<Result<_, _>>()?,
            ))
        })
    };
    // The decoder trusts some of what a message says of itself.
    let decoded = std::panic::catch_unwind(decode)
        .map_err(|_| Failure::invalid("the Arrow stream is damaged"))?;
    decoded.map_err(|error| Failure::invalid(format!("the Arrow stream cannot be read: {error}")))
}

/// The decoder allocates whatever a message claims, and a compressed one can claim anything.
fn check_sizes(mut bytes: &[u8]) -> Option<()> {
    while !bytes.is_empty() {
        let (length, rest) = bytes.strip_prefix(&[0xff; 4])?.split_first_chunk()?;
        let (metadata, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        if metadata.is_empty() {
            return rest.is_empty().then_some(());
        }
        let message = root_as_message(metadata).ok()?;
        let batch = message
            .header_as_record_batch()
            .or_else(|| message.header_as_dictionary_batch()?.data());
        // Rows of no columns, or of NULLs alone, take no bytes.
        if batch.is_some_and(|batch| {
            batch.compression().is_some() || batch.length() / 8 > message.bodyLength().max(1 << 20)
        }) {
            return None;
        }
        bytes = rest.get(usize::try_from(message.bodyLength()).ok()?..)?;
    }
    Some(())
}
