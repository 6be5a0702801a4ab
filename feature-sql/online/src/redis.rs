//! An online store in Redis or Valkey.
//!
//! A set is one hash, `tarn:<owner>:<token>`, with its state under the empty field. Redis evicts
//! and expires whole keys, so a set is never partly lost. `tarn:<owner>` lists the owner's tokens.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use redis::{Client, Connection, IntoConnectionInfo, RedisError, cmd, pipe};

use crate::{Entry, Error, Found, OnlineStore, Set};

/// How long connecting, sending, or waiting for an answer may take.
const TIMEOUT: Duration = Duration::from_secs(3);
/// The field of a hash that holds the set's state. No key is empty.
const STATE: &[u8] = b"";

/// An [`OnlineStore`] on a server. It is as durable as the server is set to be.
pub struct RedisStore {
    client: Client,
    idle: Mutex<Vec<Connection>>,
}

impl RedisStore {
    /// The store at a `redis://` or `rediss://` URL. It connects when it is first used.
    pub fn at(url: &str, password: Option<&str>) -> Result<Self, Error> {
        // Two crypto providers are linked in, so rustls will not choose one itself. This fails only
        // if the program has already chosen, which is fine.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let address = url.into_connection_info()?;

        // Keep the handshake short, since each of its commands may take the whole timeout.
        let mut login = address.redis_settings().clone().set_skip_set_lib_name();
        if let Some(password) = password {
            login = login.set_password(password);
        }
        let address = address.set_redis_settings(login);
        Ok(Self {
            client: Client::open(address)?,
            idle: Mutex::default(),
        })
    }

    /// Runs `work` on a connection, which returns to the pool only if `work` succeeds.
    ///
    /// `work` must be safe to repeat, because a pooled connection may turn out to be closed.
    fn with_connection<T>(
        &self,
        work: impl Fn(&mut Connection) -> Result<T, RedisError>,
    ) -> Result<T, Error> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let attempt =
            |mut connection: Connection| work(&mut connection).inspect(|_| idle().push(connection));

        // Try a pooled connection. After any failure but a timeout, try once more on a new one.
        let reused = idle().pop();
        let result = match reused.map(attempt) {
            Some(Err(error)) if !error.is_timeout() => None,
            result => result,
        };
        let result = result.unwrap_or_else(|| {
            let connection = self.client.get_connection_with_timeout(TIMEOUT)?;
            connection.set_read_timeout(Some(TIMEOUT))?;
            connection.set_write_timeout(Some(TIMEOUT))?;
            attempt(connection)
        });
        result.map_err(|error| {
            let why = if error.is_timeout() {
                format!("no answer in {TIMEOUT:?}")
            } else {
                error.to_string()
            };
            Error::Storage(format!("{}: {why}", self.client.get_connection_info().addr()).into())
        })
    }
}

/// The Redis key of the hash that holds a set.
fn hash_key(owner: &str, token: &str) -> String {
    format!("tarn:{owner}:{token}")
}

impl OnlineStore for RedisStore {
    fn get(&self, set: &Set, keys: &[&[u8]]) -> Result<Found, Error> {
        let mut command = cmd("HMGET");
        command.arg(hash_key(&set.owner, &set.token)).arg(STATE);
        for key in keys {
            command.arg(*key);
        }
        let mut values = self
            .with_connection(|connection| command.query::<Vec<Option<Vec<u8>>>>(connection))?
            .into_iter();
        Ok(Found {
            state: values.next().flatten().ok_or(Error::Missing)?,
            values: values.collect(),
        })
    }

    fn put(
        &self,
        set: &Set,
        expected: Option<&[u8]>,
        next: &[u8],
        entries: &[Entry],
    ) -> Result<(), Error> {
        // Build one MULTI transaction that lists the set under its owner, writes the state and the
        // values, and deletes the removed keys.
        let hash = hash_key(&set.owner, &set.token);
        let mut write = pipe();
        write
            .atomic()
            .cmd("SADD")
            .arg(format!("tarn:{}", set.owner))
            .arg(&set.token);
        write.cmd("HSET").arg(&hash).arg(STATE).arg(next);
        let (removed, stored): (Vec<&Entry>, Vec<&Entry>) =
            entries.iter().partition(|(_, value)| value.is_empty());
        for (key, value) in stored {
            write.arg(*key).arg(*value);
        }
        if !removed.is_empty() {
            write.cmd("HDEL").arg(&hash);
            for (key, _) in removed {
                write.arg(*key);
            }
        }

        // Compare and swap: the transaction answers nil if a concurrent writer has changed the hash
        // since WATCH.
        let written = self.with_connection(|connection| {
            cmd("WATCH").arg(&hash).exec(connection)?;
            let state: Option<Vec<u8>> = cmd("HGET").arg(&hash).arg(STATE).query(connection)?;
            if state.as_deref() != expected {
                return cmd("UNWATCH").exec(connection).map(|()| false);
            }
            Ok(write.query::<Option<Vec<i64>>>(connection)?.is_some())
        });
        if written? {
            Ok(())
        } else {
            Err(Error::Diverged)
        }
    }

    fn scan(&self, set: &Set, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), Error> {
        // HSCAN may return an entry twice, so gather them all before visiting any.
        let mut entries = HashMap::new();
        let mut cursor = 0_u64;
        loop {
            let mut command = cmd("HSCAN");
            command
                .arg(hash_key(&set.owner, &set.token))
                .arg(cursor)
                .arg("COUNT")
                .arg(5000);
            let found: Vec<(Vec<u8>, Vec<u8>)>;
            (cursor, found) = self.with_connection(|connection| command.query(connection))?;
            entries.extend(found);
            if cursor == 0 {
                entries.remove(STATE).ok_or(Error::Missing)?;
                entries.iter().for_each(|(key, value)| visit(key, value));
                return Ok(());
            }
        }
    }

    fn remove(&self, owner: &str, unused: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        let list = format!("tarn:{owner}");
        self.with_connection(|connection| {
            let tokens: Vec<String> = cmd("SMEMBERS").arg(&list).query(connection)?;
            tokens
                .iter()
                .filter(|token| unused(token))
                .try_for_each(|token| {
                    pipe()
                        .cmd("UNLINK")
                        .arg(hash_key(owner, token))
                        .cmd("SREM")
                        .arg(&list)
                        .arg(token)
                        .exec(connection)
                })
        })
    }

    fn is_remote(&self) -> bool {
        true
    }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        Self::Storage(Box::new(error))
    }
}
