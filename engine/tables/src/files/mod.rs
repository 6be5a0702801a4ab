//! Data files that are read in place: their formats, how a folder is listed, and Parquet scans.

mod format;
mod listing;
mod parquet;
mod parquet_share;
mod remote;

pub use self::format::Format;
pub use self::listing::{DELTA_LOG, DataFile, Listing, NULL_PARTITION, extensions};
pub use self::parquet::ParquetTable;
pub use self::parquet_share::{ParquetShare, parquet_bytes, parquet_shares};
