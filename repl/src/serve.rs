//! `tarn serve`

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use tarn_engine::{Engine, Error, Session};
use tarn_server::{Server, ServerOptions};

use crate::logs::LogFormat;
use crate::report::to_stderr;
use crate::stop::{EarlyExit, signal};

#[derive(clap::Args)]
pub struct Serve {
    /// Where to listen; port 0 is any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8642")]
    listen: String,
    /// A PEM file with the certificate chain, for HTTPS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with its key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Allow an address other than loopback without TLS
    #[arg(long, conflicts_with = "tls_cert")]
    allow_unencrypted: bool,
    /// How long one statement may run
    #[arg(
        long,
        value_name = "SECONDS",
        default_value_t = 900,
        value_parser = clap::value_parser!(u32).range(1..)
    )]
    statement_timeout: u32,
    /// For a program that starts its own server: print the URL and a token as JSON, and end with
    /// standard input
    #[arg(long)]
    pub private: bool,
    /// Serve the Designer from this folder, and not the embedded one
    #[arg(long, value_name = "DIR")]
    page: Option<PathBuf>,
}

impl Serve {
    /// Serves until a signal, or with `--private` until standard input closes.
    pub async fn run(
        self,
        engine: Engine,
        session: &Session,
        log_format: LogFormat,
    ) -> Result<(), EarlyExit> {
        let tls = self.tls_cert.zip(self.tls_key);
        let statement_timeout = Duration::from_secs(self.statement_timeout.into());
        let is_plain = tls.is_none();
        let server = Server::bind(
            engine,
            ServerOptions {
                listen: self.listen,
                tls,
                statement_timeout,
                page: self.page,
                is_private: self.private,
            },
        )
        .await?;
        let url = server.url()?;
        if is_plain && !server.address()?.ip().is_loopback() && !self.allow_unencrypted {
            let error = Error::new(format!(
                "other machines can reach {url}, and tokens and rows would cross the network \
                 unencrypted"
            ));
            let help = "add --tls-cert and --tls-key, or behind a proxy that encrypts, \
                        --allow-unencrypted";
            return Err(error.with_help([help]).into());
        }
        let first_signal = signal()?;
        let (closed, input_closed) = tokio::sync::oneshot::channel();

        // Say where the server listens.
        if self.private {
            let greeting = serde_json::json!({"url": url, "token": server.issue_token(session)});
            std::io::stdout().write_all(format!("{greeting}\n").as_bytes())?;
            std::thread::spawn(move || {
                closed.send(std::io::copy(&mut std::io::stdin(), &mut std::io::sink()))
            });
        } else if log_format == LogFormat::Text {
            // A log of JSON has nothing else in it. Its first line gives the URL.
            to_stderr(&format!("Tarn is listening on {url}"));
        }

        // Print the link only to a terminal, never into a log: it is as good as a token.
        if std::io::stderr().is_terminal() && !self.private {
            to_stderr(
                "Requests need a token. To make one, run this on the same warehouse: \
                 tarn -c 'CREATE TOKEN FOR admin'",
            );
            if let Some(link) = server.sign_in_link(session)? {
                to_stderr(&format!(
                    "The Designer, by a link that signs in once: {link}"
                ));
            }
        }

        let (stop, stopped) = tokio::sync::oneshot::channel();
        let stopping = async {
            tokio::select! { () = first_signal => {}, Ok(_) = input_closed => {} }
            drop(stop);
            // A second signal does not wait for the drain.
            signal()?.await;
            Err(EarlyExit::Interrupted)
        };
        tokio::select! {
            served = server.run(async { drop::<Result<(), _>>(stopped.await) }) => Ok(served?),
            stopped = stopping => stopped,
        }
    }
}
