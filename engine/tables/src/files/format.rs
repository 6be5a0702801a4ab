//! The formats of data files.

use serde::{Deserialize, Serialize};

/// The folder that holds a Delta table's log.
pub const DELTA_LOG: &str = "_delta_log";

/// How rows are kept in files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum Format {
    Delta,
    Parquet,
    Csv,
    Json,
    Arrow,
}

impl Format {
    /// The format that `STORED AS` or a file's extension names.
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "delta" | "deltatable" => Some(Self::Delta),
            "parquet" | "pq" | "parq" => Some(Self::Parquet),
            "csv" | "tsv" | "tab" | "psv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "arrow" | "arrows" | "feather" => Some(Self::Arrow),
            _ => None,
        }
    }

    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delta => "delta",
            Self::Parquet => "parquet",
            Self::Csv => "csv",
            Self::Json => "json",
            Self::Arrow => "arrow",
        }
    }
}
