//! Serves the Designer's files, which need no token.

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use tarn_engine::Result;

use crate::app::AppState;
use crate::caller::Caller;
use crate::failure::Failure;
use crate::page_files::INDEX;

/// What is served in place of the index when there is no Designer.
const ABSENT: &str = "This Tarn was built without the Designer. To build and start it \
    with the page, run server/web/start in Tarn's source folder; that needs Node.js.\n";
/// The content security policy: nothing is loaded from elsewhere, and only the page's scripts run.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; \
    img-src 'self' data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'";

/// Handles every path that is not a route.
pub async fn file(app: AppState, request: Request) -> Result<Response, Failure> {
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
            // Only an authenticated user learns that a route does not exist.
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
