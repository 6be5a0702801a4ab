//! The secret that a cluster's nodes and callers share, and by which they know each other.
//!
//! It is never sent. Each kind of request carries a pass of its own that is derived from it, so a
//! program that poses as a scheduler does not learn how to give an executor a task.

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::OnceLock;

use ballista_core::extension::EndpointOverrideFn;
use sha2::{Digest, Sha256};
use tarn_common::{Error, ErrorKind, Result};
use tonic::{Request, Status};
use uuid::Uuid;

/// The environment variable that holds the secret, in place of the file.
const VARIABLE: &str = "TARN_CLUSTER_SECRET";
/// The file in the home folder.
const FILE: &str = ".tarn/cluster-secret";
const MIN_LENGTH: usize = 16;

/// What a pass lets its bearer do.
#[derive(Debug, Clone, Copy)]
pub enum Purpose {
    /// Submit jobs to a scheduler, or join it.
    Schedule,
    /// Have an executor run a task.
    RunTask,
    /// Fetch rows from an executor.
    FetchRows,
}

/// The proof that a request comes from someone who knows the secret.
#[derive(Clone)]
pub struct Pass(String);

impl Pass {
    /// Derives a pass from this process's secret, which is made if there is none.
    pub fn to(purpose: Purpose) -> Result<Self> {
        static SECRET: OnceLock<Result<String>> = OnceLock::new();
        let secret = SECRET.get_or_init(load).as_ref().map_err(Error::clone)?;
        let purpose = match purpose {
            Purpose::Schedule => "schedule",
            Purpose::RunTask => "run a task",
            Purpose::FetchRows => "fetch rows",
        };
        let digest = Sha256::digest(format!("{purpose}: {secret}"));
        Ok(Self(
            digest.iter().map(|byte| format!("{byte:02x}")).collect(),
        ))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Fails unless `given` is this pass. Hashes are compared, so that the time taken tells nothing.
    pub fn check(&self, given: &str) -> Result<()> {
        if Sha256::digest(given) == Sha256::digest(&self.0) {
            return Ok(());
        }
        Err(Error::of_kind(
            ErrorKind::Denied,
            format!("the cluster has another secret; set {VARIABLE} or ~/{FILE} to the same"),
        ))
    }

    /// Makes a connection send the pass. It goes as the user agent, which is the only header that
    /// can be set on Ballista's connections.
    pub fn sender(self) -> EndpointOverrideFn {
        std::sync::Arc::new(move |endpoint| Ok(endpoint.user_agent(self.as_str())?))
    }

    /// A check of each request that a service receives.
    pub fn interceptor(self) -> impl FnMut(Request<()>) -> Result<Request<()>, Status> + Clone {
        move |request| {
            // The client's library appends its own name.
            let agent = request.metadata().get("user-agent");
            let given = agent.and_then(|agent| agent.to_str().ok()?.split(' ').next());
            match self.check(given.unwrap_or_default()) {
                Ok(()) => Ok(request),
                Err(error) => Err(Status::unauthenticated(error.message())),
            }
        }
    }
}

fn load() -> Result<String> {
    let secret = match std::env::var(VARIABLE) {
        Ok(secret) => secret,
        Err(_) => {
            let home = std::env::home_dir();
            let home = home.ok_or_else(|| Error::new(format!("a cluster needs {VARIABLE}")))?;
            let path = home.join(FILE);
            read_or_create(&path).map_err(|error| Error::from(error).within(path.display()))?
        }
    };
    if secret.trim().len() < MIN_LENGTH {
        let message = format!("a cluster's secret has at least {MIN_LENGTH} characters");
        return Err(Error::new(message));
    }
    Ok(secret.trim().into())
}

fn read_or_create(path: &Path) -> io::Result<String> {
    if !path.exists() {
        // Only its owner can read a temporary file. Of two nodes that start at once, one wins.
        let folder = path.parent().unwrap_or(path);
        fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(
            file,
            "{}{}",
            Uuid::new_v4().simple(),
            Uuid::new_v4().simple()
        )?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => {
                return Err(lost.error);
            }
            _ => {}
        }
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path)?) & 0o077 != 0 {
        return Err(io::Error::other(
            "other users may read it; run chmod 600 on it",
        ));
    }
    fs::read_to_string(path)
}
