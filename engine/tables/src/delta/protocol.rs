//! What a table asks of its readers and writers, and which of that Tarn honours.

use serde::Deserialize;
use serde::Serialize;
use tarn_common::Error;
use tarn_common::Result;

pub const APPEND_ONLY: &str = "appendOnly";
pub const CHANGE_DATA_FEED: &str = "changeDataFeed";
pub const CHECKPOINT_PROTECTION: &str = "checkpointProtection";
pub const COLUMN_MAPPING: &str = "columnMapping";
pub const INVARIANTS: &str = "invariants";
pub const TIMESTAMP_NTZ: &str = "timestampNtz";
pub const VACUUM_PROTOCOL_CHECK: &str = "vacuumProtocolCheck";

/// From these versions on, a protocol lists its features by name.
const LISTING_READER: u32 = 3;
const LISTING_WRITER: u32 = 7;

/// The features that an older protocol implies, each from this writer version on.
const IMPLIED: [(&str, u32); 7] = [
    (APPEND_ONLY, 2),
    (INVARIANTS, 2),
    ("checkConstraints", 3),
    (CHANGE_DATA_FEED, 4),
    ("generatedColumns", 4),
    (COLUMN_MAPPING, 5),
    ("identityColumns", 6),
];

/// Honoured in reading and in writing.
const FOR_READERS: [&str; 7] = [
    COLUMN_MAPPING,
    "deletionVectors",
    TIMESTAMP_NTZ,
    "v2Checkpoint",
    VACUUM_PROTOCOL_CHECK,
    "variantType",
    "variantType-preview",
];
/// Honoured in writing, and of no concern to readers.
const FOR_WRITERS: [&str; 6] = [
    APPEND_ONLY,
    CHANGE_DATA_FEED,
    "checkConstraints",
    CHECKPOINT_PROTECTION,
    "generatedColumns",
    INVARIANTS,
];

/// The `protocol` action: the versions and features that readers and writers must support.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

impl Protocol {
    /// The protocol of a new table. It always allows the change data feed to be turned on later.
    pub fn for_new_table(has_zoneless_timestamps: bool) -> Self {
        if has_zoneless_timestamps {
            Self::listing(&[TIMESTAMP_NTZ, APPEND_ONLY, INVARIANTS, CHANGE_DATA_FEED])
        } else {
            Self {
                min_reader_version: 1,
                min_writer_version: 4,
                reader_features: None,
                writer_features: None,
            }
        }
    }

    /// A protocol that lists `features` by name.
    fn listing(features: &[&str]) -> Self {
        let all: Vec<String> = features.iter().map(|&feature| feature.into()).collect();
        let read: Vec<String> = all
            .iter()
            .filter(|feature| FOR_READERS.contains(&feature.as_str()))
            .cloned()
            .collect();
        Self {
            min_reader_version: if read.is_empty() { 1 } else { LISTING_READER },
            min_writer_version: LISTING_WRITER,
            reader_features: Some(read).filter(|read| !read.is_empty()),
            writer_features: Some(all),
        }
    }

    /// All features, listed or implied. The writer features include those of readers.
    pub fn features(&self) -> Vec<&str> {
        match &self.writer_features {
            Some(listed) => listed.iter().map(String::as_str).collect(),
            None => {
                let implied = IMPLIED
                    .into_iter()
                    .filter(|(_, since)| *since <= self.min_writer_version);
                implied.map(|(feature, _)| feature).collect()
            }
        }
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features().contains(&feature)
    }

    /// The least protocol that has the features of this one and those `needed`.
    pub fn with(&self, needed: &[&str]) -> Self {
        let missing: Vec<&str> = needed
            .iter()
            .copied()
            .filter(|feature| !self.has(feature))
            .collect();
        if missing.is_empty() {
            return self.clone();
        }
        // A higher version number is enough where the features are old ones that only bind writers.
        let since = |feature: &&str| {
            let found = IMPLIED
                .into_iter()
                .find(|(name, _)| name == feature && FOR_WRITERS.contains(name));
            found.map(|(_, since)| since)
        };
        let versions: Option<Vec<u32>> = missing.iter().map(since).collect();
        match (
            versions.and_then(|versions| versions.into_iter().max()),
            &self.writer_features,
        ) {
            (Some(min_writer_version), None) => Self {
                min_writer_version,
                ..self.clone()
            },
            _ => Self::listing(&[self.features(), missing].concat()),
        }
    }

    /// This protocol with `feature` taken off its lists.
    pub fn without(&self, feature: &str) -> Self {
        let mut protocol = self.clone();
        for features in protocol
            .reader_features
            .iter_mut()
            .chain(&mut protocol.writer_features)
        {
            features.retain(|name| name != feature);
        }
        protocol
    }

    pub fn check_readable(&self) -> Result<()> {
        check_version("reader", self.min_reader_version, LISTING_READER)?;
        let features = self.reader_features.iter().flatten().map(String::as_str);
        refuse(
            features
                .filter(|feature| !FOR_READERS.contains(feature))
                .collect(),
        )
    }

    pub fn check_writable(&self) -> Result<()> {
        self.check_readable()?;
        check_version("writer", self.min_writer_version, LISTING_WRITER)?;
        let mut features = self.features();
        features.retain(|feature| !FOR_READERS.contains(feature) && !FOR_WRITERS.contains(feature));
        refuse(features)
    }
}

fn check_version(role: &str, needed: u32, known: u32) -> Result<()> {
    if needed > known {
        return Err(Error::new(format!(
            "the table needs a Delta {role} of version {needed}, and Tarn's is {known}"
        )));
    }
    Ok(())
}

/// Fails, naming the unsupported `features`, unless there are none.
fn refuse(features: Vec<&str>) -> Result<()> {
    if features.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!(
        "the table uses a Delta feature that Tarn cannot honour: {}",
        features.join(", ")
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_protocol_keeps_its_implied_features_when_it_starts_to_list_them() {
        let raised = Protocol::for_new_table(false).with(&[TIMESTAMP_NTZ]);
        assert_eq!(raised.min_reader_version, 3);
        assert_eq!(raised.min_writer_version, 7);
        assert!(raised.has(TIMESTAMP_NTZ));
        assert!(raised.has(CHANGE_DATA_FEED));
    }

    #[test]
    fn an_unknown_writer_feature_stops_writes_but_not_reads() {
        let protocol = Protocol::listing(&["rowTracking"]);
        assert!(protocol.check_readable().is_ok());
        assert!(protocol.check_writable().is_err());
    }
}
