//! What runs a materialization by itself.

use std::fmt;

use serde::{Deserialize, Serialize};
use tarn_common::Result;
use tarn_dialect::syntax::{Parser, quoted};

use super::schedule::Schedule;

/// What runs a materialization. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each is the SQL of its name")]
pub enum Trigger {
    Cron { schedule: String, zone: String },
    TableUpdate,
    Streaming,
}

impl Trigger {
    /// Reads what follows `TRIGGER`.
    pub(crate) fn parse(parser: &mut Parser) -> Result<Self> {
        if parser.take("STREAMING") {
            return Ok(Self::Streaming);
        }
        if parser.take("ON TABLE UPDATE") {
            return Ok(Self::TableUpdate);
        }
        let position = parser.position();
        let schedule = parser
            .string_after("CRON")?
            .ok_or_else(|| parser.expected("CRON, ON TABLE UPDATE or STREAMING"))?;
        let zone = parser.string_after("TIME ZONE")?.unwrap_or("UTC".into());
        Schedule::new(&schedule, &zone).map_err(|error| error.at(position))?;
        Ok(Self::Cron { schedule, zone })
    }

    pub(crate) fn keyword(&self) -> &'static str {
        match self {
            Self::Cron { .. } => "CRON",
            Self::TableUpdate => "ON TABLE UPDATE",
            Self::Streaming => "STREAMING",
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cron { schedule, zone } => {
                write!(f, "CRON {} TIME ZONE {}", quoted(schedule), quoted(zone))
            }
            other => f.write_str(other.keyword()),
        }
    }
}
