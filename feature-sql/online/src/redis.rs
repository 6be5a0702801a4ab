//! An online store in Redis or Valkey.
//!
//! A set is one hash, `tarn:<owner>:<token>`, with its state under the empty field. Redis evicts
//! and expires whole keys, so a set is never partly lost. `tarn:<owner>` lists the owner's tokens.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use redis::{Client, Connection, IntoConnectionInfo, RedisError, cmd, pipe};

use crate::{Entry, Error, Found, OnlineStore, Set};

/// How long connecting, sending, or waiting for an answer may take.
const TIMEOUT: Duration = Duration::from_secs(3);
const STATE: &[u8] = b"";

/// An [`OnlineStore`] on a server. It is as durable as the server is set to be.
pub struct RedisStore {
    client: Client,
    idle: Mutex<Vec<Connection>>,
}

impl RedisStore {
    /// The store at a `redis://` or `rediss://` URL. It connects when it is first used.
    pub fn at(url: &str, password: Option<&str>) -> Result<Self, Error> {
        // Two providers are linked in, so rustls will not choose. The program may have chosen
        // already.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let address = url.into_connection_info()?;
        // Each command of the handshake may take the whole timeout.
        let login = address.redis_settings().clone().set_skip_set_lib_name();
        let address = address.set_redis_settings(
            password
                .into_iter()
                .fold(login, |login, password| login.set_password(password)),
        );
        Ok(Self {
            client: Client::open(address)?,
            idle: Mutex::default(),
        })
    }

    /// `work` must be safe to repeat: a connection that was idle may turn out to be closed.
    fn with<T>(&self, work: impl Fn(&mut Connection) -> Result<T, RedisError>) -> Result<T, Error> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let attempt =
            |mut connection: Connection| work(&mut connection).inspect(|_| idle().push(connection));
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

fn hash(owner: &str, token: &str) -> String {
    format!("tarn:{owner}:{token}")
}

impl OnlineStore for RedisStore {
    fn get(&self, set: &Set, keys: &[&[u8]]) -> Result<Found, Error> {
        let mut command = cmd("HMGET");
        command.arg(hash(&set.owner, &set.token)).arg(STATE);
        keys.iter()
            .fold(&mut command, |command, key| command.arg(*key));
        let mut values = self
            .with(|connection| command.query::<Vec<Option<Vec<u8>>>>(connection))?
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
        let (hash, mut write) = (hash(&set.owner, &set.token), pipe());
        write
            .atomic()
            .cmd("SADD")
            .arg(format!("tarn:{}", set.owner))
            .arg(&set.token);
        write.cmd("HSET").arg(&hash).arg(STATE).arg(next);
        let (removed, stored): (Vec<&Entry>, Vec<&Entry>) =
            entries.iter().partition(|(_, value)| value.is_empty());
        for (key, value) in stored {
            write.arg(key.as_slice()).arg(value.as_slice());
        }
        if !removed.is_empty() {
            write.cmd("HDEL").arg(&hash);
            removed
                .iter()
                .fold(&mut write, |write, (key, _)| write.arg(key.as_slice()));
        }
        let written = self.with(|connection| {
            cmd("WATCH").arg(&hash).exec(connection)?;
            if cmd("HGET")
                .arg(&hash)
                .arg(STATE)
                .query::<Option<Vec<u8>>>(connection)?
                .as_deref()
                != expected
            {
                return cmd("UNWATCH").exec(connection).map(|()| false);
            }
            Ok(write.query::<Option<Vec<i64>>>(connection)?.is_some())
        });
        written?.then_some(()).ok_or(Error::Diverged)
    }

    fn scan(&self, set: &Set, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), Error> {
        // The server may give an entry twice.
        let (mut entries, mut cursor) = (std::collections::HashMap::new(), 0_u64);
        loop {
            let mut command = cmd("HSCAN");
            command
                .arg(hash(&set.owner, &set.token))
                .arg(cursor)
                .arg("COUNT")
                .arg(5000);
            let found: Vec<Entry>;
            (cursor, found) = self.with(|connection| command.query(connection))?;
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
        self.with(|connection| {
            let tokens: Vec<String> = cmd("SMEMBERS").arg(&list).query(connection)?;
            tokens
                .iter()
                .filter(|token| unused(token))
                .try_for_each(|token| {
                    pipe()
                        .cmd("UNLINK")
                        .arg(hash(owner, token))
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
