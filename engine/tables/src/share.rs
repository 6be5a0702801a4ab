//! A table's files in shares, each of which another process can read on its own.

use std::cmp::Reverse;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, ErrorKind, Result};

use crate::delta::provider_of_files;
use crate::files::{ParquetShare, ParquetTable, parquet_bytes, parquet_shares};
use crate::floats::NanSafe;
use crate::{Delta, Location};

/// Some rows of a Parquet or Delta table. It holds no keys: a reader uses its own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Share(Kind);

#[derive(Debug, Serialize, Deserialize)]
enum Kind {
    Parquet(ParquetShare),
    Delta {
        location: Location,
        id: String,
        version: u64,
        paths: Vec<String>,
    },
}

/// A table that can be cut into [`Share`]s.
#[derive(Debug, Clone)]
pub struct Divisible(Whole);

#[derive(Debug, Clone)]
enum Whole {
    Parquet(Box<ParquetTable>),
    Delta(Box<Delta>),
}

impl Divisible {
    /// `None` for anything but Parquet files and whole versions of Delta tables.
    pub fn of(table: &dyn TableProvider) -> Option<Self> {
        let (table, delta) = match table.downcast_ref::<NanSafe<Delta>>() {
            Some(whole) => (&whole.table, &Some(whole.origin.clone())),
            None => (&table.downcast_ref::<NanSafe>()?.table, &None),
        };
        let parquet = || {
            table
                .downcast_ref()
                .cloned()
                .map(Box::new)
                .map(Whole::Parquet)
        };
        delta
            .clone()
            .map(|delta| Whole::Delta(Box::new(delta)))
            .or_else(parquet)
            .map(Self)
    }

    /// The size of its files.
    pub fn bytes(&self) -> Result<u64> {
        Ok(match &self.0 {
            Whole::Parquet(table) => parquet_bytes(table),
            Whole::Delta(delta) => delta.detail()?.bytes.cast_unsigned(),
        })
    }

    /// From one to `most` shares of about one size. A Delta table is cut only between its files.
    pub fn shares(&self, most: usize) -> Result<Vec<Share>> {
        let delta = match &self.0 {
            Whole::Parquet(table) => {
                return Ok(parquet_shares(table, most)?
                    .into_iter()
                    .map(Kind::Parquet)
                    .map(Share)
                    .collect());
            }
            Whole::Delta(delta) => delta,
        };
        let mut files = delta.files()?;
        files.sort_by_key(|file| Reverse(file.bytes()));
        let mut bins = vec![(0, Vec::new()); most.min(files.len()).max(1)];
        for file in files {
            if let Some((bytes, paths)) = bins.iter_mut().min_by_key(|(bytes, _)| *bytes) {
                *bytes += file.bytes();
                paths.push(file.path);
            }
        }
        let (location, id, version) = (delta.location(), delta.id(), delta.version());
        let share = |(_, paths)| {
            Share(Kind::Delta {
                location: location.clone(),
                id: id.clone(),
                version,
                paths,
            })
        };
        Ok(bins.into_iter().map(share).collect())
    }
}

impl Share {
    /// Its rows, read by the same rules as the whole table's.
    pub async fn open(self, state: &SessionState) -> Result<Arc<dyn TableProvider>> {
        let table = match self.0 {
            Kind::Parquet(share) => Arc::new(share.open(state).await?),
            Kind::Delta {
                location,
                id,
                version,
                paths,
            } => {
                let delta = Delta::open(&location, Some(version)).await?;
                if delta.id() != id {
                    return Err(Error::of_kind(
                        ErrorKind::Storage,
                        format!("{location} holds another table"),
                    ));
                }
                let (paths, mut files) = (
                    std::collections::HashSet::<_>::from_iter(paths),
                    delta.files()?,
                );
                files.retain(|file| paths.contains(&file.path));
                provider_of_files(&delta, Some(&files), false).await?
            }
        };
        Ok(Arc::new(NanSafe { table, origin: () }))
    }
}
