//! `OPTIMIZE`, `VACUUM`, `TRUNCATE`, `DESCRIBE HISTORY` and `SHOW TBLPROPERTIES` on a Delta table.

use std::sync::Arc;

use chrono::TimeDelta;
use datafusion::arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_common::rows::scan_of;
use tarn_common::wording::counted;
use tarn_common::{Name, Outcome, Result, text_column};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_tables::delta::{optimize, read_history, vacuum};
use tarn_tables::{Commit, Delta};

use super::insert::append;
use super::kind::Allowed;
use crate::resolve::{Need, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{
    Storage, TableDefinition, definition, full_name, open_delta, rewritable_delta, writable_delta,
};

/// A table, and what to do with it.
pub struct Maintain(Name, MaintenanceTask);

enum MaintenanceTask {
    Optimize,
    Vacuum {
        retention: Option<TimeDelta>,
        dry_run: bool,
    },
    Truncate,
    History {
        limit: usize,
    },
    Properties,
}

fn number(parser: &mut Parser) -> Result<u32> {
    let refusal = parser.expected("a whole number");
    parser
        .sql()
        .next_token()
        .to_string()
        .parse()
        .map_err(|_| refusal)
}

/// Reads `n HOURS` or `n DAYS`. The number is capped, so that the duration cannot overflow.
fn retention(parser: &mut Parser) -> Result<TimeDelta> {
    let count = number(parser)?;
    let unit = [("HOUR", 1), ("HOURS", 1), ("DAY", 24), ("DAYS", 24)]
        .into_iter()
        .find(|(word, _)| parser.take(word));
    let (_, hours_per_unit) = unit.ok_or_else(|| parser.expected("HOURS or DAYS"))?;
    Ok(TimeDelta::hours(
        i64::from(count.min(1_000_000)) * hours_per_unit,
    ))
}

impl Statement for Maintain {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![
            HelpTopic::new(
                "OPTIMIZE, VACUUM, TRUNCATE",
                &[
                    "OPTIMIZE table",
                    "VACUUM table [RETAIN n HOURS] [DRY RUN]",
                    "TRUNCATE [TABLE] table",
                ],
                &["VACUUM orders DRY RUN;"],
            ),
            HelpTopic::new(
                "DESCRIBE HISTORY, SHOW TBLPROPERTIES",
                &[
                    "DESCRIBE HISTORY table [LIMIT n]",
                    "SHOW TBLPROPERTIES table",
                ],
                &["SHOW TBLPROPERTIES orders;"],
            ),
        ]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        // HISTORY is a keyword only if a name follows; a table may be called `history`.
        let is_history = parser.sees(1, "HISTORY") && matches!(parser.peek(2), Token::Word(_));
        let starts = [
            "OPTIMIZE",
            "VACUUM",
            "TRUNCATE TABLE",
            "TRUNCATE",
            "SHOW TBLPROPERTIES",
        ];
        let mut starts = starts.into_iter().chain(
            ["DESCRIBE HISTORY", "DESC HISTORY"]
                .into_iter()
                .filter(|_| is_history),
        );
        let Some(start) = starts.find(|words| parser.take(words)) else {
            return Ok(None);
        };
        let name = parser.name()?;
        let task = match start {
            "OPTIMIZE" => MaintenanceTask::Optimize,
            "VACUUM" => MaintenanceTask::Vacuum {
                retention: parser
                    .take("RETAIN")
                    .then(|| retention(parser))
                    .transpose()?,
                dry_run: parser.take("DRY RUN"),
            },
            "TRUNCATE TABLE" | "TRUNCATE" => MaintenanceTask::Truncate,
            "SHOW TBLPROPERTIES" => MaintenanceTask::Properties,
            _ => MaintenanceTask::History {
                limit: parser
                    .take("LIMIT")
                    .then(|| number(parser))
                    .transpose()?
                    .unwrap_or(u32::MAX) as usize,
            },
        };
        Ok(Some(Self(name, task)))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let Self(name, task) = self;
        let need = match task {
            MaintenanceTask::History { .. } | MaintenanceTask::Properties => Need::Use,
            _ => Need::Modify,
        };
        let object = names.resolve(Kind::Table, &name, need)?;

        // Users cannot write to an offline table or a stream, but may read its history and its
        // properties.
        let delta = match (definition::<TableDefinition>(&object), need) {
            (
                Ok(
                    table @ TableDefinition {
                        storage: Storage::Offline { .. } | Storage::Stream(_),
                        ..
                    },
                ),
                Need::Use,
            ) => open_delta(names.context, &table).await,
            _ if matches!(task, MaintenanceTask::Optimize | MaintenanceTask::Truncate) => {
                rewritable_delta(names.context, &object).await
            }
            _ => writable_delta(names.context, &object).await,
        };
        let delta = delta.map_err(|error| error.at(name.position))?;
        let name = full_name(&object);
        let files = |count: usize| counted(count as u64, "file");
        Ok(Outcome::Done(match task {
            MaintenanceTask::History { limit } => return history(&delta, limit).await,
            MaintenanceTask::Properties => {
                let properties = Vec::from_iter(delta.detail()?.properties);
                let keys = text_column(&properties, |pair| pair.0.clone());
                let values = text_column(&properties, |pair| pair.1.clone());
                return Outcome::rows([("key", keys), ("value", values)]);
            }
            MaintenanceTask::Vacuum {
                retention,
                dry_run: true,
            } => {
                return Outcome::rows([(
                    "path",
                    text_column(&vacuum(&delta, retention, None, true).await?, Clone::clone),
                )]);
            }
            MaintenanceTask::Vacuum { retention, .. } => {
                format!(
                    "deleted {} of {name}",
                    files(vacuum(&delta, retention, None, false).await?.len())
                )
            }
            MaintenanceTask::Optimize => {
                let (old, new) = optimize(&delta, &names.context.state).await?;
                format!("merged {} of {name} into {new}", files(old))
            }
            MaintenanceTask::Truncate => {
                let no_rows = scan_of(delta.schema()?, Vec::new())?;
                append(names, &object, &delta, no_rows, true).await?;
                format!("emptied {name}")
            }
        }))
    }
}

/// The latest `limit` commits of a table, the newest first.
async fn history(delta: &Delta, limit: usize) -> Result<Outcome> {
    let mut commits = read_history(delta, |commit| {
        delta.version() - commit.version + 1 >= limit as u64
    })
    .await?;
    commits.truncate(limit);
    let text =
        |text: fn(&Commit) -> &Option<String>| text_column(&commits, |commit| text(commit).clone());
    let times: TimestampMicrosecondArray = commits
        .iter()
        .map(|commit| commit.time.checked_mul(1000))
        .collect();
    Outcome::rows([
        (
            "version",
            Arc::new(Int64Array::from_iter_values(
                commits.iter().map(|commit| commit.version.cast_signed()),
            )) as ArrayRef,
        ),
        ("timestamp", Arc::new(times.with_timezone("UTC"))),
        ("user", text(|commit| &commit.user)),
        ("operation", text(|commit| &commit.operation)),
        ("parameters", text(|commit| &commit.parameters)),
        ("metrics", text(|commit| &commit.metrics)),
        ("engine", text(|commit| &commit.engine)),
    ])
}
