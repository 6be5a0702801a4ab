//! Reads a request: the names in its path, and its body up to a limit.

use std::time::Duration;

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use futures::StreamExt;
use tokio::time::timeout;

use crate::failure::Failure;

/// The largest body of a statement, an invocation or a flow.
const MAX_TEXT_BYTES: usize = 16 << 20;
/// The largest body of an append or an upload.
pub const MAX_ROWS_BYTES: usize = 512 << 20;

/// How long a client may pause in the middle of a body.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Extracts a path's parameters as axum's `Path` does, but rejects a request with a JSON error.
pub struct Path<T>(pub T);

impl<T: serde::de::DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|refusal| Failure::invalid(refusal.body_text()))
    }
}

/// Reads the whole body, unless its declared or actual length is past `limit` bytes, or is more
/// than `reserve` grants.
pub async fn read(
    request: Request,
    limit: usize,
    reserve: impl Fn(usize) -> bool,
) -> Result<Vec<u8>, Failure> {
    let length = request
        .headers()
        .get(header::CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let awaits_continue = request.headers().contains_key(header::EXPECT);
    let mut parts = request.into_body().into_data_stream();
    let mut bytes = Vec::new();
    let refusal = loop {
        let needed = length.unwrap_or(0).max(bytes.len());
        if needed > limit {
            break format!("the body is past the limit of {} MiB", limit >> 20);
        }
        if !reserve(needed) {
            break "the body does not fit in the server's memory limit; send smaller parts".into();
        }
        bytes.reserve_exact(needed - bytes.len());
        match timeout(READ_TIMEOUT, parts.next()).await {
            Ok(None) => return Ok(bytes),
            Ok(Some(Ok(part))) => bytes.extend_from_slice(&part),
            _ => return Err(Failure::invalid("the body broke off")),
        }
    };
    drop(bytes);

    // The body is too large. Many clients do not read a response before they have sent everything,
    // so discard what they send for up to a second.
    if !awaits_continue {
        let _ = timeout(
            Duration::from_secs(1),
            parts
                .take_while(|part| std::future::ready(part.is_ok()))
                .count(),
        )
        .await;
    }
    Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, refusal))
}

/// Reads the body as UTF-8 text, without a byte order mark.
pub async fn text(request: Request) -> Result<String, Failure> {
    let text = String::from_utf8(read(request, MAX_TEXT_BYTES, |_| true).await?)
        .map_err(|_| Failure::invalid("the body is not UTF-8 text"))?;
    Ok(if let Some(rest) = text.strip_prefix('\u{feff}') {
        rest.into()
    } else {
        text
    })
}
