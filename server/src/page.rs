//! The Designer's files, which are the only ones that take no token.

use std::collections::HashMap;
use std::path::Path;

use axum::extract::Request;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use tarn_engine::{Error, Result};

use crate::State;
use crate::auth::Caller;
use crate::failure::Failure;

const EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));
const INDEX: &str = "index.html";
const ABSENT: &str = "This Tarn was built without the Designer. To build and start it with the page, run server/web/start in Tarn's source folder; that needs Node.js.\n";
/// Nothing is loaded from elsewhere, and no script runs but the page's own.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; object-src 'none'; base-uri 'none'; frame-ancestors 'none'";

/// By name; a built page has no subfolders.
pub struct Page(HashMap<String, Bytes>);

impl Page {
    pub fn of(folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder else {
            return Ok(Self(
                EMBEDDED
                    .iter()
                    .map(|&(name, bytes)| (name.into(), bytes.into()))
                    .collect(),
            ));
        };
        let file = |entry: std::fs::DirEntry| {
            Ok((
                entry.file_name().to_string_lossy().into(),
                std::fs::read(entry.path())?.into(),
            ))
        };
        let files = folder
            .join(INDEX)
            .metadata()
            .and_then(|_| folder.read_dir()?.map(|entry| file(entry?)).collect());
        files.map(Self).map_err(|error| {
            Error::from(error).within(format_args!(
                "cannot read a built page from {}",
                folder.display()
            ))
        })
    }

    pub fn exists(&self) -> bool {
        self.0.contains_key(INDEX)
    }
}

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
