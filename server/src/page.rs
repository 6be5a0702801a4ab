//! The Designer's files, which are the only ones that take no token.

use std::collections::HashMap;
use std::path::Path;

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tarn_engine::Result;

use crate::app::State;
use crate::caller::Caller;
use crate::failure::Failure;
use crate::page_files::INDEX;

const ABSENT: &str = "This Tarn was built without the Designer. To build and start it with the page, run server/web/start in Tarn's source folder; that needs Node.js.\n";
/// Nothing is loaded from elsewhere, and no script runs but the page's own.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'";

/// Any path that is no route.
pub async fn file(app: State, request: Request) -> Result<Response, Failure> {
    let name = request
        .uri()
        .path()
        .strip_prefix('/')
        .filter(|name| !name.is_empty())
        .unwrap_or(INDEX);
    let (bytes, kind) = match app
        .page
        .0
        .get(name)
        .filter(|_| [Method::GET, Method::HEAD].contains(request.method()))
    {
        Some(bytes) => (bytes.clone(), name.rsplit('.').next()),
        None if name == INDEX && !app.page.exists() => (ABSENT.into(), None),
        None => {
            Caller::of(&app, request.headers())?;
            return Err(Failure::new(
                StatusCode::NOT_FOUND,
                "there is no such route; /openapi.json lists them",
            ));
        }
    };
    let kind = match kind {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, bytes).into_response())
}
