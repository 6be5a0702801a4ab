//! Limits on connections, so that clients which do nothing cannot keep the others out.

use std::collections::{BTreeMap, HashMap};
use std::future::{Ready, ready};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Extension;
use axum::middleware::AddExtension;
use axum_server::accept::Accept;
use futures::task::AtomicWaker;
use tarn_common::threads::locked;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};
use tower_layer::Layer;

/// How long a connection may go without a whole request head, or without reading its response.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// The most connections, however many files the process may open.
const MAX_CONNECTIONS: usize = 10_000;

/// What the server knows of one connection.
#[derive(Debug, Default)]
pub struct Connection {
    /// The user of the first request that had a valid token.
    user: OnceLock<String>,
    is_evicted: AtomicBool,
    /// Wakes the task that reads from it.
    reader: AtomicWaker,
}

impl Connection {
    /// Notes that a request has had a valid token of `user`.
    pub fn mark_authenticated(&self, user: &str) {
        self.user.get_or_init(|| user.into());
    }
}

/// The open connections, by the order in which they were accepted.
#[derive(Default)]
struct Open {
    connections: BTreeMap<u64, Arc<Connection>>,
    accepted: u64,
}

impl Open {
    /// Removes the connection that has to make room: the oldest that has shown no token, or else
    /// the oldest of a user who has more than half of all.
    fn evict(&mut self) -> Option<Arc<Connection>> {
        let mut counts = HashMap::new();
        let mut users = self
            .connections
            .iter()
            .map(|(id, connection)| (*id, connection.user.get()));
        let anonymous = users.clone().find(|(_, user)| user.is_none());
        let (id, _) = anonymous.or_else(|| {
            for (_, user) in users.clone() {
                *counts.entry(user).or_insert(0) += 1;
            }
            users.find(|(_, user)| counts[user] > self.connections.len() / 2)
        })?;
        self.connections.remove(&id)
    }
}

/// Accepts connections up to a limit. Past it, another has to make room.
#[derive(Clone)]
pub struct LimitedAcceptor {
    open: Arc<Mutex<Open>>,
    limit: usize,
    /// How long a client may go without reading its response.
    patience: Duration,
}

impl LimitedAcceptor {
    /// Leaves half of the process's file descriptors to the statements.
    pub fn new(patience: Duration) -> Self {
        let descriptors = sysinfo::System::open_files_limit().ok();
        Self {
            open: Arc::default(),
            patience,
            limit: descriptors.map_or(MAX_CONNECTIONS, |limit| (limit / 2).min(MAX_CONNECTIONS)),
        }
    }

    fn admit(&self, socket: TcpStream) -> io::Result<LimitedStream> {
        socket.set_nodelay(true)?;
        // Without this, a slow reader must drain megabytes before a write shows that it reads.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&socket).set_tcp_notsent_lowat(128 << 10)?;
        let mut open = locked(&self.open);
        if open.connections.len() >= self.limit {
            let Some(evicted) = open.evict() else {
                tracing::warn!(
                    limit = self.limit,
                    "connection refused, since too many are open"
                );
                return Err(io::ErrorKind::ConnectionRefused.into());
            };
            evicted.is_evicted.store(true, Ordering::Release);
            evicted.reader.wake();
        }

        open.accepted += 1;
        let id = open.accepted;
        let connection = Arc::<Connection>::default();
        open.connections.insert(id, Arc::clone(&connection));
        Ok(LimitedStream {
            socket,
            id,
            connection,
            open: Arc::clone(&self.open),
            patience: self.patience,
            stalled: None,
        })
    }
}

impl<S> Accept<TcpStream, S> for LimitedAcceptor {
    type Stream = LimitedStream;
    type Service = AddExtension<S, Arc<Connection>>;
    type Future = Ready<io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, socket: TcpStream, service: S) -> Self::Future {
        ready(self.admit(socket).map(|stream| {
            let service = Extension(Arc::clone(&stream.connection)).layer(service);
            (stream, service)
        }))
    }
}

/// A socket that fails once it is evicted, or once its client has stopped reading.
pub struct LimitedStream {
    socket: TcpStream,
    id: u64,
    connection: Arc<Connection>,
    open: Arc<Mutex<Open>>,
    patience: Duration,
    /// Runs while a write cannot go on.
    stalled: Option<Pin<Box<Sleep>>>,
}

impl LimitedStream {
    fn check_evicted(&self, task: &Context) -> io::Result<()> {
        self.connection.reader.register(task.waker());
        if self.connection.is_evicted.load(Ordering::Acquire) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(())
    }
}

impl Drop for LimitedStream {
    fn drop(&mut self) {
        locked(&self.open).connections.remove(&self.id);
    }
}

impl AsyncRead for LimitedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.check_evicted(task)?;
        Pin::new(&mut self.socket).poll_read(task, buffer)
    }
}

impl AsyncWrite for LimitedStream {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(task, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(task, parts);
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        self.check_evicted(task)?;
        let patience = self.patience;
        let timer = self
            .stalled
            .get_or_insert_with(|| Box::pin(sleep(patience)));
        timer
            .as_mut()
            .poll(task)
            .map(|()| Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(task)
    }
}
