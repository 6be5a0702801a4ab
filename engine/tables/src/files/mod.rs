//! Data files that are read in place: their formats, how a folder is listed, and scans of
//! Parquet and Arrow.

mod arrow;
mod format;
mod listing;
mod parquet;
mod parquet_footer;
mod parquet_intervals;
mod parquet_share;
mod remote;

pub use self::arrow::arrow_table;
pub use self::format::{DELTA_LOG, Format};
pub use self::listing::{DataFile, Listing, NULL_PARTITION, extensions};
pub use self::parquet::ParquetTable;
pub use self::parquet_intervals::decode_intervals;
pub use self::parquet_share::{ParquetShare, parquet_bytes, parquet_shares};
