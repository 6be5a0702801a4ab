//! Rows in a request's body: appended to a table, or kept as a `TEMP` one.

use axum::Json;
use axum::extract::Request;
use axum::http::header;
use serde_json::{Value, json};
use tarn_engine::arrow::ipc::reader::StreamReader;
use tarn_engine::arrow::ipc::root_as_message;
use tarn_engine::{MemoryReservation, Rows};

use crate::app::AppState;
use crate::blocking;
use crate::body::{self, Path};
use crate::caller::Caller;
use crate::failure::Failure;

/// `POST /tables/{name}/rows`
pub async fn append(
    app: AppState,
    caller: Caller,
    Path(name): Path<String>,
    request: Request,
) -> Result<Json<Value>, Failure> {
    let _permit = app.sessions.permit(&caller.session).await?;
    let session = caller.session.fresh();
    let memory = app.engine.reserve("a request's body");
    let appended = session.append(&name, read(request, &memory).await?).await?;
    Ok(Json(json!({"rows": appended})))
}

/// `PUT /sessions/{id}/tables/{name}`
pub async fn upload(
    app: AppState,
    caller: Caller,
    Path((id, name)): Path<(String, String)>,
    request: Request,
) -> Result<Json<Value>, Failure> {
    let _permit = app.sessions.permit(&caller.session).await?;
    let session = app.sessions.find(&caller.session, Some(&id))?;
    let memory = app.engine.reserve("a request's body");
    let uploaded = session.upload(&name, read(request, &memory).await?).await?;
    Ok(Json(json!({"rows": uploaded})))
}

/// Reads the body as Arrow, Parquet or CSV, according to its content type. Any other type is taken
/// for JSON Lines, so that `curl -d` works as it is.
async fn read(request: Request, memory: &MemoryReservation) -> Result<Rows, Failure> {
    let kind = request
        .headers()
        .get(header::CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok())
        .unwrap_or_default()
        .to_lowercase();

    // The decoded rows will be held beside the body, so refuse at once if they have no room.
    let reserve = |bytes| memory.try_resize(2 * bytes).is_ok();
    let bytes = body::read(request, body::MAX_ROWS_BYTES, reserve).await?;
    memory.resize(bytes.len());
    match kind.split(';').next().unwrap_or_default().trim() {
        crate::results::ARROW => blocking(move || arrow(&bytes)).await,
        "application/vnd.apache.parquet" => Ok(Rows::Parquet(bytes)),
        "text/csv" => Ok(Rows::Csv(bytes)),
        _ => Ok(Rows::JsonLines(bytes)),
    }
}

/// Decodes an Arrow stream that may be damaged.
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

    // The decoder trusts some of a message's metadata, and panics if that is wrong.
    let decoded = std::panic::catch_unwind(decode)
        .map_err(|_| Failure::invalid("the Arrow stream is damaged"))?;
    decoded.map_err(|error| Failure::invalid(format!("the Arrow stream cannot be read: {error}")))
}

/// Returns `None` unless every message of the stream is whole, uncompressed and of a plausible
/// size. The decoder allocates whatever a message claims, and a compressed one can claim anything.
fn check_sizes(mut bytes: &[u8]) -> Option<()> {
    while !bytes.is_empty() {
        // A message is a marker, the length of its metadata, the metadata and a body. Empty
        // metadata ends the stream.
        let (length, rest) = bytes.strip_prefix(&[0xff; 4])?.split_first_chunk()?;
        let (metadata, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        if metadata.is_empty() {
            return rest.is_empty().then_some(());
        }
        let message = root_as_message(metadata).ok()?;
        let batch = message
            .header_as_record_batch()
            .or_else(|| message.header_as_dictionary_batch()?.data());

        // Limit the count of rows too, since rows of no columns, or of NULLs alone, take no bytes.
        if batch.is_some_and(|batch| {
            batch.compression().is_some() || batch.length() / 8 > message.bodyLength().max(1 << 20)
        }) {
            return None;
        }
        bytes = rest.get(usize::try_from(message.bodyLength()).ok()?..)?;
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_may_follow_the_end_of_an_arrow_stream() {
        assert!(check_sizes(&[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0]).is_some());
        assert!(check_sizes(&[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0, 1]).is_none());
    }

    #[test]
    fn an_arrow_message_may_not_claim_more_bytes_than_there_are() {
        assert!(check_sizes(&[0xff, 0xff, 0xff, 0xff, 16, 0, 0, 0, 1, 2]).is_none());
    }
}
