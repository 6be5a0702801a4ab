//! What all requests share.

use std::sync::Arc;
use std::time::Duration;

use tarn_engine::Engine;

use crate::lookups::Lookups;
use crate::open_sessions::Sessions;
use crate::page_files::Page;
use crate::request_counts::Metrics;
use crate::tokens::Tokens;

/// The engine, and all that the server keeps between requests.
pub struct App {
    pub engine: Engine,
    pub statement_timeout: Duration,
    pub tokens: Tokens,
    pub sessions: Sessions,
    pub lookups: Lookups,
    pub metrics: Metrics,
    pub page: Page,
}

/// The extractor that gives a handler the [`App`].
pub type AppState = axum::extract::State<Arc<App>>;
