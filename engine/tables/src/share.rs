//! A table's files in shares, each of which another process can read on its own.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, ErrorKind, Result};

use crate::delta::provider_of_files;
use crate::files::{ParquetShare, ParquetTable, parquet_bytes, parquet_shares};
use crate::floats::NanSafe;
use crate::{Delta, Location};

/// Some rows of a Parquet or Delta table. It holds no credentials: a reader uses its own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Share(ShareKind);

/// What a reader needs to find the rows of a [`Share`].
#[derive(Debug, Serialize, Deserialize)]
enum ShareKind {
    Parquet(ParquetShare),
    Delta {
        location: Location,
        /// The table's id, which detects another table at the same location.
        id: String,
        version: u64,
        paths: Vec<String>,
    },
}

/// A table that can be cut into [`Share`]s.
#[derive(Debug, Clone)]
pub struct DivisibleTable(WholeTable);

/// The table behind a [`DivisibleTable`].
#[derive(Debug, Clone)]
enum WholeTable {
    Parquet(Box<ParquetTable>),
    Delta(Box<Delta>),
}

impl DivisibleTable {
    /// `None` for anything but Parquet files and whole versions of Delta tables.
    pub fn of(table: &dyn TableProvider) -> Option<Self> {
        if let Some(whole) = table.downcast_ref::<NanSafe<Delta>>() {
            return Some(Self(WholeTable::Delta(Box::new(whole.origin.clone()))));
        }
        let inner = &table.downcast_ref::<NanSafe>()?.table;
        let parquet = inner.downcast_ref::<ParquetTable>()?;
        Some(Self(WholeTable::Parquet(Box::new(parquet.clone()))))
    }

    /// The size of its files.
    pub fn bytes(&self) -> Result<u64> {
        Ok(match &self.0 {
            WholeTable::Parquet(table) => parquet_bytes(table),
            WholeTable::Delta(delta) => delta.detail()?.bytes.cast_unsigned(),
        })
    }

    /// Cuts the table into at least one and at most `max_shares` shares of about equal size. A
    /// Delta table is cut only between its files.
    pub fn shares(&self, max_shares: usize) -> Result<Vec<Share>> {
        let delta = match &self.0 {
            WholeTable::Parquet(table) => {
                return Ok(parquet_shares(table, max_shares)?
                    .into_iter()
                    .map(ShareKind::Parquet)
                    .map(Share)
                    .collect());
            }
            WholeTable::Delta(delta) => delta,
        };

        // Take the files from the largest down, and put each in the bin with the fewest bytes.
        let mut files = delta.files()?;
        files.sort_by_key(|file| Reverse(file.bytes()));
        let mut bins = vec![(0, Vec::new()); max_shares.min(files.len()).max(1)];
        for file in files {
            if let Some((bytes, paths)) = bins.iter_mut().min_by_key(|(bytes, _)| *bytes) {
                *bytes += file.bytes();
                paths.push(file.path);
            }
        }
        let location = delta.location();
        let id = delta.id();
        let version = delta.version();
        let share = |(_, paths)| {
            Share(ShareKind::Delta {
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
            ShareKind::Parquet(share) => Arc::new(share.open(state).await?),
            ShareKind::Delta {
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
                let paths = HashSet::<_>::from_iter(paths);
                let mut files = delta.files()?;
                files.retain(|file| paths.contains(&file.path));
                provider_of_files(&delta, Some(&files), false).await?
            }
        };
        Ok(Arc::new(NanSafe { table, origin: () }))
    }
}
