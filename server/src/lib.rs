//! Tarn over HTTP: SQL, endpoints, appends, and the Designer's page.
//!
//! `caller` authenticates each request. `sql` and `rows` then hand work to the engine's threads,
//! and only wait for it. `invocations` answers on the server's threads, from a prepared look-up, so
//! that a look-up never waits behind a query or a refresh.

mod app;
mod blocking;
mod body;
mod caller;
mod connections;
mod failure;
mod flows;
mod invocations;
mod lookups;
mod metrics;
mod open_sessions;
mod page;
mod page_files;
mod request_counts;
mod results;
mod rows;
mod sessions;
mod sign_in;
mod sql;
mod tokens;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::{delete, get, post, put};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tarn_engine::{Engine, Error, Result, Session};

use self::failure::Failure;
use crate::app::App;
use crate::blocking::blocking;
use crate::caller::Caller;
use crate::connections::{IDLE_TIMEOUT, LimitedAcceptor};
use crate::page_files::Page;

/// How long requests and jobs that have begun may take after the signal to stop.
const DRAIN: Duration = Duration::from_secs(30);

/// The settings of a [`Server`].
#[derive(Debug, Clone)]
pub struct ServerOptions {
    /// Where to listen. Port 0 is any that is free.
    pub listen: String,
    /// PEM files with a certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// How long one statement may run, its result included.
    pub statement_timeout: Duration,
    /// A folder with a built Designer, in place of the embedded one.
    pub page: Option<PathBuf>,
    /// Whether it serves one program, which may then pause in a result as long as a statement lasts.
    pub is_private: bool,
}

/// A server that has its port, and is not yet answering.
pub struct Server {
    app: Arc<App>,
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    /// How long a client may go without reading its response.
    patience: Duration,
}

/// Every route of the server. A handler that takes a [`Caller`] requires a token.
fn routes(app: &Arc<App>) -> Router {
    let document = (
        [(header::CONTENT_TYPE, "application/json")],
        include_str!("openapi.json"),
    );
    Router::new()
        .route(
            "/health",
            get(async || {
                (
                    [(header::CONTENT_TYPE, "application/json")],
                    r#"{"status":"ok"}"#,
                )
            }),
        )
        .route("/metrics", get(metrics::show))
        .route("/openapi.json", get(async move |_: Caller| document))
        .route("/sql", post(sql::run))
        .route("/sessions", post(sessions::open))
        .route("/sessions/{id}", delete(sessions::close))
        .route("/sessions/{id}/tables/{name}", put(rows::upload))
        .route("/tables/{name}/rows", post(rows::append))
        .route(
            "/serving-endpoints/{name}/invocations",
            post(invocations::invoke),
        )
        .route("/flows", get(flows::list))
        .route(
            "/flows/{name}",
            get(flows::read).put(flows::save).delete(flows::remove),
        )
        .route("/sign-in", post(sign_in::sign_in))
        .method_not_allowed_fallback(async |_: Caller| {
            Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "the route does not take this method",
            )
        })
        .fallback(page::file)
        .layer(axum::middleware::from_fn_with_state(
            Arc::clone(app),
            metrics::count,
        ))
        .with_state(Arc::clone(app))
}

impl Server {
    /// Reads the certificate and the Designer's files, and binds the port.
    pub async fn bind(engine: Engine, options: ServerOptions) -> Result<Self> {
        let mut tls = None;
        if let Some((certificate, key)) = &options.tls {
            // Two crypto providers are linked in, so rustls will not choose one. This fails only if
            // the program has already installed one, which is then used.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
            let config = RustlsConfig::from_pem_file(certificate, key).await;
            let config = config.map_err(|error| {
                Error::from(error).within("cannot use the TLS certificate and key")
            })?;
            let mut config = Arc::unwrap_or_clone(config.get_inner());
            config.alpn_protocols = vec![b"http/1.1".to_vec()];
            tls = Some(RustlsConfig::from_config(Arc::new(config)));
        }
        let page = Page::of(options.page.as_deref())?;
        let listener = TcpListener::bind(&options.listen)
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let listener = listener.map_err(|error| {
            Error::from(error).within(format_args!("cannot listen on {}", options.listen))
        })?;
        let app = App {
            engine,
            statement_timeout: options.statement_timeout,
            tokens: Default::default(),
            sessions: Default::default(),
            lookups: Default::default(),
            metrics: Default::default(),
            page,
        };
        Ok(Self {
            app: Arc::new(app),
            listener,
            tls,
            patience: if options.is_private {
                options.statement_timeout
            } else {
                IDLE_TIMEOUT
            },
        })
    }

    /// The address that the server is bound to.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// The server's URL, without a path.
    pub fn url(&self) -> Result<String> {
        Ok(format!(
            "{}://{}",
            if self.tls.is_some() { "https" } else { "http" },
            self.address()?
        ))
    }

    /// Issues a token for the user of `session`. It is stored nowhere, and ends with this server.
    pub fn issue_token(&self, session: &Session) -> String {
        self.app.tokens.issue(session)
    }

    /// A link that signs the Designer in as the user of `session`, once and within ten minutes.
    /// `None` if the server has no page.
    pub fn sign_in_link(&self, session: &Session) -> Result<Option<String>> {
        if !self.app.page.exists() {
            return Ok(None);
        }
        let url = self.url()?;
        let code = self.app.tokens.invite(session);
        Ok(Some(format!("{url}/#code={code}")))
    }

    /// Answers requests and runs the warehouse's jobs until `stop`, and then lets those that have
    /// begun finish.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        tracing::info!(
            version = env!("CARGO_PKG_VERSION"),
            url = self.url()?,
            "server started"
        );
        let Self {
            app,
            listener,
            tls,
            patience,
        } = self;
        let handle = axum_server::Handle::new();
        let mut server = axum_server::from_tcp(listener)?
            .handle(handle.clone())
            .http1_only()
            .first_request_timeout(IDLE_TIMEOUT);
        // This timer also runs between the requests of a connection. HTTP/2 has none like it.
        server
            .http_builder()
            .http1()
            .header_read_timeout(IDLE_TIMEOUT);
        let service = routes(&app).into_make_service();
        let jobs = app.engine.start_jobs();
        let serving = async {
            match tls {
                Some(tls) => {
                    server
                        .acceptor(RustlsAcceptor::new(tls).acceptor(LimitedAcceptor::new(patience)))
                        .serve(service)
                        .await
                }
                None => {
                    server
                        .acceptor(LimitedAcceptor::new(patience))
                        .serve(service)
                        .await
                }
            }
        };

        // Expire idle sessions and look-ups until `stop`, and then drain requests and jobs.
        let stopping = async {
            let tidying = async {
                loop {
                    tokio::time::sleep(Duration::from_secs(60)).await;
                    app.sessions.expire();
                    app.lookups.expire();
                }
            };
            tokio::select! { () = stop => {}, () = tidying => {} }
            tracing::info!("server stopping");
            handle.graceful_shutdown(Some(DRAIN));
            // A job that is cut off loses nothing.
            if tokio::time::timeout(DRAIN, jobs.stop()).await.is_err() {
                tracing::warn!("cancelled the jobs that were still running");
            }
            Ok(())
        };
        Ok(tokio::try_join!(serving, stopping).map(drop)?)
    }
}
