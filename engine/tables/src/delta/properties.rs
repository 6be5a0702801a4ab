//! Table properties. One of Delta's that Tarn would not act on is refused, and never only stored.

use std::collections::BTreeMap;

use delta_kernel::table_properties::TableProperties;
use deltalake::kernel::transaction::CommitProperties;
use deltalake::kernel::{Action, MetadataExt};
use deltalake::protocol::DeltaOperation;
use tarn_udtf::{Error, Result, did_you_mean, same_name};

use super::log::Reads;
use super::write::check_feed_names;
use super::{Delta, failed};

/// The property that turns the change data feed on.
pub const CHANGE_FEED: &str = "delta.enableChangeDataFeed";
/// The property that says how long `VACUUM` keeps a file that the table no longer needs.
pub const RETENTION: &str = "delta.deletedFileRetentionDuration";

const HONOURED: [&str; 7] = [
    "delta.appendOnly",
    "delta.checkpointInterval",
    RETENTION,
    CHANGE_FEED,
    "delta.enableExpiredLogCleanup",
    "delta.logRetentionDuration",
    "delta.targetFileSize",
];

/// The properties as Delta spells them, if it understands their values.
pub fn checked_properties(properties: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let checked = |(key, value): (&String, &String)| {
        if !key.to_lowercase().starts_with("delta.") {
            return Ok((key.clone(), value.clone()));
        }
        let Some(known) = HONOURED.into_iter().find(|known| same_name(known, key)) else {
            let help = did_you_mean(key, HONOURED).unwrap_or_else(|| format!("it honours {}", HONOURED.join(", ")));
            return Err(Error::new(format!("Tarn cannot honour the Delta property {key}")).with_help([help]));
        };
        let mut value = value.to_lowercase();
        if known.ends_with("Duration") && !value.starts_with("interval ") {
            value.insert_str(0, "interval ");
        }
        // Delta would read `1 day 12 hours` as one day.
        let is_whole = value.split_whitespace().count() <= 3;
        if !is_whole || !TableProperties::from([(known, &value)]).unknown_properties.is_empty() {
            return Err(Error::new(format!("'{value}' is not a value of {known}"))
                .with_help(["values look like 'true', '100' or 'interval 7 days'"]));
        }
        Ok((known.to_owned(), value))
    };
    properties.iter().map(checked).collect()
}

impl Delta {
    /// Sets properties, in one commit.
    pub async fn set_properties(&self, properties: &BTreeMap<String, String>) -> Result<()> {
        let properties = checked_properties(properties)?;
        if properties.get(CHANGE_FEED).is_some_and(|value| value == "true") {
            check_feed_names(&*self.schema()?)?;
        }
        // delta-rs also raises the protocol of a table from elsewhere to what the properties need.
        let quiet = CommitProperties::default().with_create_checkpoint(false).with_cleanup_expired_logs(Some(false));
        let quiet = quiet.with_metadata(self.user.iter().map(|user| ("userName".into(), user.as_str().into())));
        let change =
            self.table.clone().set_tbl_properties().with_raise_if_not_exists(false).with_commit_properties(quiet);
        change.with_properties(properties.into_iter().collect()).await.map(drop).map_err(failed)
    }

    /// Removes properties, in one commit.
    pub async fn unset_properties(&self, keys: &[String], if_present: bool) -> Result<()> {
        let mut metadata = self.snapshot()?.metadata().clone();
        for key in keys {
            let own = metadata
                .configuration()
                .keys()
                .find(|own| *own == key || (own.starts_with("delta.") && same_name(own, key)));
            metadata = match own.cloned() {
                Some(own) if own.starts_with("delta.") && !HONOURED.contains(&own.as_str()) => {
                    return Err(Error::new(format!("Tarn cannot change the Delta property {own}")));
                }
                Some(own) => metadata.remove_config_key(&own).map_err(failed)?,
                None if if_present => metadata,
                None => return Err(Error::new(format!("the table has no property {key}"))),
            };
        }
        let properties = keys.iter().map(|key| (key.clone(), String::new())).collect();
        let operation = DeltaOperation::SetTableProperties { properties };
        self.commit(vec![Action::Metadata(metadata)], operation, Reads::Nothing, &[]).await.map(drop)
    }

    /// Whether its writers keep a change data feed.
    pub fn has_change_feed(&self) -> bool {
        self.snapshot().is_ok_and(|snapshot| snapshot.table_config().enable_change_data_feed == Some(true))
    }
}
