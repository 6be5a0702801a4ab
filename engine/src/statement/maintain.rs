//! A Delta table's upkeep, and reports on its history and properties.

use std::sync::Arc;

use async_trait::async_trait;
use chrono::TimeDelta;
use datafusion::arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_common::rows::scan_of;
use tarn_common::wording::counted;
use tarn_common::{Name, Outcome, Result, text_column};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_tables::{Commit, Delta};

use super::insert::append;
use super::kind::Allowed;
use crate::resolve::{Need, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{Storage, Table, definition, full_name, open_delta, writable_delta};

pub struct Maintain(Name, Upkeep);

enum Upkeep {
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

fn retention(parser: &mut Parser) -> Result<TimeDelta> {
    let count = number(parser)?;
    let unit = [("HOUR", 1), ("HOURS", 1), ("DAY", 24), ("DAYS", 24)]
        .into_iter()
        .find(|(word, _)| parser.take(word));
    Ok(TimeDelta::hours(
        i64::from(count.min(1_000_000)) * unit.ok_or_else(|| parser.expected("HOURS or DAYS"))?.1,
    ))
}

#[async_trait]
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
            "OPTIMIZE" => Upkeep::Optimize,
            "VACUUM" => Upkeep::Vacuum {
                retention: parser
                    .take("RETAIN")
                    .then(|| retention(parser))
                    .transpose()?,
                dry_run: parser.take("DRY RUN"),
            },
            "TRUNCATE TABLE" | "TRUNCATE" => Upkeep::Truncate,
            "SHOW TBLPROPERTIES" => Upkeep::Properties,
            _ => Upkeep::History {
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
            Upkeep::History { .. } | Upkeep::Properties => Need::Use,
            _ => Need::Modify,
        };
        let object = names.resolve(Kind::Table, &name, need)?;
        let delta = match (definition::<Table>(&object), need) {
            (
                Ok(
                    table @ Table {
                        storage: Storage::Offline { .. } | Storage::Stream(_),
                        ..
                    },
                ),
                Need::Use,
            ) => open_delta(names.context, &table).await,
            _ => writable_delta(names.context, &object).await,
        };
        let (delta, name) = (
            delta.map_err(|error| error.at(name.position))?,
            full_name(&object),
        );
        let files = |count: usize| counted(count as u64, "file");
        Ok(Outcome::Done(match task {
            Upkeep::History { limit } => return history(&delta, limit).await,
            Upkeep::Properties => {
                let properties = Vec::from_iter(delta.detail()?.properties);
                let (keys, values) = (
                    text_column(&properties, |pair| pair.0.clone()),
                    text_column(&properties, |pair| pair.1.clone()),
                );
                return Outcome::rows([("key", keys), ("value", values)]);
            }
            Upkeep::Vacuum {
                retention,
                dry_run: true,
            } => {
                return Outcome::rows([(
                    "path",
                    text_column(&delta.vacuum(retention, None, true).await?, Clone::clone),
                )]);
            }
            Upkeep::Vacuum { retention, .. } => {
                format!(
                    "deleted {} of {name}",
                    files(delta.vacuum(retention, None, false).await?.len())
                )
            }
            Upkeep::Optimize => delta
                .optimize(&names.context.state)
                .await
                .map(|(old, new)| format!("merged {} of {name} into {new}", files(old)))?,
            Upkeep::Truncate => append(
                names,
                &object,
                &delta,
                scan_of(delta.schema()?, Vec::new())?,
                true,
            )
            .await
            .map(|_| format!("emptied {name}"))?,
        }))
    }
}

async fn history(delta: &Delta, limit: usize) -> Result<Outcome> {
    let mut commits = delta
        .history(|commit| delta.version() - commit.version + 1 >= limit as u64)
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
