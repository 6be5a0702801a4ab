//! Table properties. Setting a Delta property that Tarn would not act on is refused.
//!
//! Those that other programs have set are read as Spark reads them. delta-rs takes its default for
//! `True` or `30 days`, and reads `interval 1 day 12 hours` as one day.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use delta_kernel::table_properties::TableProperties;
use serde::Deserialize;
use serde::Serialize;
use tarn_common::Error;
use tarn_common::Result;
use tarn_common::did_you_mean;
use tarn_common::same_name;

/// The property that turns the change data feed on.
pub const CHANGE_FEED: &str = "delta.enableChangeDataFeed";
/// The property that says how long `VACUUM` keeps a file that the table no longer needs.
pub const RETENTION: &str = "delta.deletedFileRetentionDuration";
pub const APPEND_ONLY: &str = "delta.appendOnly";
pub const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub const PROTECTED_BEFORE: &str = "delta.requireCheckpointProtectionBeforeVersion";
const AUTO_COMPACT: &str = "delta.autoOptimize.autoCompact";
const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";
const LOG_RETENTION: &str = "delta.logRetentionDuration";
const FILE_SIZE: &str = "delta.targetFileSize";

/// The Delta properties that a user may set.
const HONOURED: [&str; 8] = [
    APPEND_ONLY,
    AUTO_COMPACT,
    CHECKPOINT_INTERVAL,
    RETENTION,
    CHANGE_FEED,
    LOG_CLEANUP,
    LOG_RETENTION,
    FILE_SIZE,
];

/// The cap on durations. It is short enough to subtract from the current time without overflow.
pub const FOREVER: TimeDelta = TimeDelta::days(365_000);

/// The properties of one version of a table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Properties(pub BTreeMap<String, String>);

impl Properties {
    /// The trimmed value of `key`. An exact match wins over one in another letter case.
    fn get(&self, key: &str) -> Option<&str> {
        let in_other_case = || {
            self.0
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(key))
                .map(|(_, value)| value)
        };
        self.0
            .get(key)
            .or_else(in_other_case)
            .map(|value| value.trim())
    }

    /// Parses the value of `key`. A value that is not understood is an error, so that no default
    /// silently stands in for it.
    fn parsed<T>(&self, key: &str, parse: fn(&str) -> Option<T>) -> Result<Option<T>> {
        let Some(value) = self.get(key) else {
            return Ok(None);
        };
        parse(&value.to_lowercase()).map(Some).ok_or_else(|| {
            Error::new(format!(
                "the table's property {key} is '{value}', which Tarn does not understand"
            ))
            .with_help(["ALTER TABLE ... SET TBLPROPERTIES gives it another value"])
        })
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.parsed(key, |value| value.parse().ok())
    }

    /// The positive number under `key`, or else `default`. This is for settings that only tune,
    /// where a default loses nothing.
    fn number_or(&self, key: &str, default: u64) -> u64 {
        self.get(key)
            .and_then(|value| value.parse().ok())
            .filter(|number| *number > 0)
            .unwrap_or(default)
    }

    /// Refuses a table whose rows may not be changed or removed.
    pub fn check_removable(&self) -> Result<()> {
        match self.flag(APPEND_ONLY)? {
            Some(true) => Err(Error::new(format!(
                "the table's property {APPEND_ONLY} lets no row be changed or removed"
            ))),
            _ => Ok(()),
        }
    }

    pub fn has_change_feed(&self) -> Result<bool> {
        Ok(self.flag(CHANGE_FEED)?.unwrap_or(false))
    }

    pub fn allows_compaction(&self) -> Result<bool> {
        Ok(self.flag(AUTO_COMPACT)?.unwrap_or(true))
    }

    pub fn file_retention(&self) -> Result<TimeDelta> {
        Ok(self
            .parsed(RETENTION, interval)?
            .unwrap_or(TimeDelta::days(7)))
    }

    /// The age at which log entries are deleted, if they are.
    pub fn log_retention(&self) -> Result<Option<TimeDelta>> {
        let retention = self
            .parsed(LOG_RETENTION, interval)?
            .unwrap_or(TimeDelta::days(30));
        Ok(self.flag(LOG_CLEANUP)?.unwrap_or(true).then_some(retention))
    }

    pub fn checkpoint_interval(&self) -> u64 {
        self.number_or(CHECKPOINT_INTERVAL, 100)
    }

    pub fn target_file_size(&self) -> u64 {
        self.number_or(FILE_SIZE, 100 << 20)
            .min(i64::MAX.cast_unsigned())
    }

    /// `name` or `id`, if column mapping is on.
    pub fn mapping_mode(&self) -> Result<Option<&'static str>> {
        let mode = self.parsed(MAPPING_MODE, |value| {
            ["none", "name", "id"]
                .into_iter()
                .find(|mode| *mode == value)
        })?;
        Ok(mode.filter(|mode| *mode != "none"))
    }

    /// Renames the column at `path` in the list of columns that have statistics, or drops it if
    /// `new_name` is `None`. Spark checks that list against the schema.
    pub fn follow_column(&mut self, path: &[String], new_name: Option<&str>) {
        let Some(list) = self.0.get_mut("delta.dataSkippingStatsColumns") else {
            return;
        };
        let follow = |entry: &str| {
            let mut parts: Vec<String> = entry.trim().split('.').map(String::from).collect();
            let is_same =
                |(part, name): (&String, &String)| same_name(part.trim_matches('`'), name);
            if parts.len() < path.len() || !parts.iter().zip(path).all(is_same) {
                return Some(entry.to_string());
            }
            parts[path.len() - 1] = format!("`{}`", new_name?.replace('`', "``"));
            Some(parts.join("."))
        };
        *list = list
            .split(',')
            .filter_map(follow)
            .collect::<Vec<_>>()
            .join(",");
    }

    pub fn max_column_id(&self) -> u64 {
        self.number_or(MAX_COLUMN_ID, 0)
    }

    /// The name and the condition of each `CHECK` constraint.
    pub fn constraints(&self) -> impl Iterator<Item = (&str, &str)> {
        const PREFIX: &str = "delta.constraints.";
        self.0.iter().filter_map(|(key, condition)| {
            let (prefix, name) = key.split_at_checked(PREFIX.len())?;
            prefix
                .eq_ignore_ascii_case(PREFIX)
                .then_some((name, condition.as_str()))
        })
    }

    /// The properties that `CREATE OR REPLACE TABLE` keeps: those about the table's log and earlier
    /// versions, and not about its present rows.
    pub fn that_outlive_a_replacement(&self) -> impl Iterator<Item = (String, String)> {
        let keys = [
            MAPPING_MODE,
            MAX_COLUMN_ID,
            PROTECTED_BEFORE,
            "delta.checkpointPolicy",
        ];
        keys.into_iter()
            .filter_map(|key| Some((key.into(), self.get(key)?.into())))
    }

    pub fn set(&mut self, properties: &BTreeMap<String, String>) -> Result<()> {
        for (key, value) in checked_properties(properties)? {
            self.0.retain(|name, _| !is_same_key(name, &key));
            self.0.insert(key, value);
        }
        Ok(())
    }

    pub fn unset(&mut self, key: &str, if_present: bool) -> Result<()> {
        match self.0.keys().find(|name| is_same_key(name, key)).cloned() {
            Some(name)
                if is_deltas(&name) && !HONOURED.iter().any(|known| same_name(known, &name)) =>
            {
                return Err(Error::new(format!(
                    "Tarn cannot change the Delta property {name}"
                )));
            }
            Some(name) => drop(self.0.remove(&name)),
            None if if_present => {}
            None => return Err(Error::new(format!("the table has no property {key}"))),
        }
        Ok(())
    }
}

fn is_deltas(key: &str) -> bool {
    key.to_lowercase().starts_with("delta.")
}

/// Delta's own keys match in any letter case.
fn is_same_key(a: &str, b: &str) -> bool {
    a == b || (is_deltas(a) && same_name(a, b))
}

/// Parses `[interval] n unit [n unit ...]`, in lower case. Months and years have no fixed length,
/// and Delta takes neither.
fn interval(text: &str) -> Option<TimeDelta> {
    let words: Vec<&str> = text
        .strip_prefix("interval")
        .unwrap_or(text)
        .split_whitespace()
        .collect();
    let (pairs @ [_, ..], []) = words.as_chunks() else {
        return None;
    };
    let mut seconds = 0.0;
    for [number, unit] in pairs {
        let number: f64 = number
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite() && *number >= 0.0)?;
        seconds += number
            * match unit.strip_suffix('s').unwrap_or(unit) {
                "nanosecond" => 1e-9,
                "microsecond" => 1e-6,
                "millisecond" => 1e-3,
                "second" => 1.0,
                "minute" => 60.0,
                "hour" => 3600.0,
                "day" => 86_400.0,
                "week" => 604_800.0,
                _ => return None,
            };
    }
    Some(TimeDelta::milliseconds(
        (seconds.min(FOREVER.as_seconds_f64()) * 1000.0).ceil() as i64,
    ))
}

/// Spells `duration` as `interval`, a whole number and one unit, which is all that delta-rs reads.
/// If `text`, the user's spelling, is already a whole number of one unit, that unit is kept.
fn in_one_unit(text: &str, duration: TimeDelta) -> String {
    if let [number, unit] = Vec::from_iter(
        text.strip_prefix("interval")
            .unwrap_or(text)
            .split_whitespace(),
    )[..]
        && number.parse::<u64>().is_ok()
    {
        return format!("interval {number} {unit}");
    }
    let millis = duration.num_milliseconds();
    let units = [
        ("days", 86_400_000),
        ("hours", 3_600_000),
        ("minutes", 60_000),
        ("seconds", 1000),
    ];
    let (unit, length) = units
        .into_iter()
        .find(|(_, length)| millis % length == 0)
        .unwrap_or(("milliseconds", 1));
    format!("interval {} {unit}", millis / length)
}

/// Respells `properties` so that Spark and delta-rs both read them. Refuses a Delta property that
/// Tarn does not honour, and an invalid value.
pub fn checked_properties(
    properties: &BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>> {
    let checked = |(key, value): (&String, &String)| {
        if !is_deltas(key) {
            return Ok((key.clone(), value.clone()));
        }
        let Some(known) = HONOURED.into_iter().find(|known| same_name(known, key)) else {
            let help = did_you_mean(key, HONOURED)
                .unwrap_or_else(|| format!("it honours {}", HONOURED.join(", ")));
            return Err(
                Error::new(format!("Tarn cannot honour the Delta property {key}"))
                    .with_help([help]),
            );
        };
        let mut value = value.to_lowercase();
        let mut is_valid = true;
        if known.ends_with("Duration") {
            let duration = interval(&value).filter(|duration| *duration < FOREVER);
            is_valid = duration.is_some();
            value = duration.map_or(value.clone(), |duration| in_one_unit(&value, duration));
        }
        if !is_valid
            || !TableProperties::from([(known, &value)])
                .unknown_properties
                .is_empty()
        {
            return Err(Error::new(format!("'{value}' is not a value of {known}"))
                .with_help(["values look like 'true', '100' or 'interval 7 days'"]));
        }
        Ok((known.to_owned(), value))
    };
    properties.iter().map(checked).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_adds_up_its_units_and_takes_no_months() {
        assert_eq!(
            interval("interval 1 day 12 hours"),
            Some(TimeDelta::hours(36))
        );
        assert_eq!(interval("1 month"), None);
        assert_eq!(interval("interval"), None);
    }

    #[test]
    fn a_mixed_interval_is_respelled_in_the_largest_unit_that_divides_it() {
        assert_eq!(
            in_one_unit("1 day 12 hours", TimeDelta::hours(36)),
            "interval 36 hours"
        );
        assert_eq!(
            in_one_unit("2 weeks", TimeDelta::days(14)),
            "interval 2 weeks"
        );
    }
}
