//! `CREATE STREAM` and `SHOW STREAMS`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use tarn_catalog::{Draft, Kind};
use tarn_common::{Error, Name, Outcome, Result, same_name};
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser};
use tarn_tables::delta::create_table;
use tarn_tables::{ColumnSpec, RETENTION, TableDesign, storable};

use super::columns::parse_columns;
use super::create::{Claim, NameSlot};
use super::kind::Allowed;
use super::properties::pairs;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;
use crate::streams::{POSITION, REJECT, check_settings, describe_streams};
use crate::warehouse::{Storage, StreamDefinition, TableDefinition, to_json};

/// Options that Tarn sets, because keeping each message exactly once depends on them.
const RESERVED: [&str; 4] = [
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.partition.eof",
    "isolation.level",
];

pub enum StreamStatement {
    Create {
        creation: CreateOptions,
        name: Name,
        columns: Vec<ColumnSpec>,
        comment: Option<String>,
        options: BTreeMap<String, String>,
    },
    Show(Option<Name>),
}

impl Statement for StreamStatement {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE STREAM",
            &[
                "CREATE STREAM name ([key type,] value type) FROM KAFKA",
                "  OPTIONS ('topic' '...', 'bootstrap.servers' '...', ...) FORMAT JSON",
            ],
            &["SHOW STREAMS;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("SHOW STREAMS") {
            return Ok(Some(Self::Show(parser.scope()?)));
        }
        let Some(creation) = parser.create("STREAM")? else {
            return Ok(None);
        };
        let name = parser.name()?;
        let columns = parse_columns(parser, false)?;
        let comment = parser.string_after("COMMENT")?;
        if creation.replace || creation.temporary {
            return Err(name
                .error("a stream can be neither TEMP nor replaced")
                .with_help(["its table may hold messages that Kafka no longer has"]));
        }
        let is_plain = |column: &ColumnSpec| column.default.is_none() && !column.not_null;
        if !matches!(&columns[..], [value] | [_, value] if same_name(&value.name, "value"))
            || (columns.len() == 2 && !same_name(&columns[0].name, "key"))
            || !columns.iter().all(is_plain)
        {
            return Err(name.error(
                "the columns of a stream are ([key type,] value type), without NOT NULL or DEFAULT",
            ));
        }
        parser.expect("FROM KAFKA OPTIONS")?;
        let options = pairs(parser)?;
        parser.expect("FORMAT JSON")?;
        Ok(Some(Self::Create {
            creation,
            name,
            columns,
            comment,
            options,
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let (creation, name, columns, comment, mut options) = match self {
            Self::Show(schema) => {
                return describe_streams(
                    names.rights(),
                    &names.list(Kind::Table, schema.as_ref())?,
                )
                .await;
            }
            Self::Create {
                creation,
                name,
                columns,
                comment,
                options,
            } => (creation, name, columns, comment, options),
        };
        let context = names.context;
        let slot = match NameSlot::claim(names, Kind::Stream, &name, creation)? {
            Claim::Granted(slot) => slot,
            Claim::Exists(outcome) => return Ok(outcome),
        };

        let topic = options
            .remove("topic")
            .ok_or_else(|| Error::new("a stream needs the option 'topic'"))?;
        check_options(&topic, &options)?;
        let stream = StreamDefinition {
            folder: context.new_folder(slot.parent)?,
            uid: uuid::Uuid::new_v4().simple().to_string(),
            topic,
            options,
        };
        check_settings(&stream)?;

        // Create the Delta table. It keeps old files for only an hour, since a commit each second
        // would otherwise leave millions of them.
        let properties = [RETENTION, "delta.logRetentionDuration"]
            .map(|key| (key.into(), "interval 1 hour".into()))
            .into();
        let design = TableDesign::plain(Arc::new(schema(&columns)?), properties);
        let folder = context.warehouse().table_folder(&stream.folder);
        create_table(
            &folder,
            &design,
            &names.user.name,
            &context.defaults,
            None,
            None,
        )
        .await?;

        // Add the stream to the catalog, together with the table that shows its rejects.
        let rejects = to_json(&TableDefinition {
            storage: Storage::Rejects {
                folder: stream.folder.clone(),
            },
            columns: Vec::new(),
        })?;
        let rejects = context.draft(
            slot.parent,
            Kind::Table,
            &format!("{}_rejects", name.base()),
            None,
            rejects,
        );
        let draft = context.draft(
            slot.parent,
            Kind::Stream,
            name.base(),
            comment,
            to_json(&TableDefinition {
                storage: Storage::Stream(stream),
                columns,
            })?,
        );
        context.commit(|objects| {
            let stream_id = objects.create(&draft)?.id;
            Ok(objects.create(&Draft {
                part_of: Some(stream_id),
                ..rejects
            })?)
        })?;
        Ok(Outcome::Done(format!("created stream {}", slot.name)))
    }
}

/// Checks the topic's name, and that no option is reserved or holds a secret. These errors have no
/// position, since a report would quote the line with the password.
fn check_options(topic: &str, options: &BTreeMap<String, String>) -> Result<()> {
    if !(1..250).contains(&topic.len())
        || !topic
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    {
        return Err(Error::new(format!(
            "'{topic}' is not the name of one Kafka topic"
        )));
    }
    if !options.contains_key("bootstrap.servers") {
        return Err(Error::new("a stream needs the option 'bootstrap.servers'"));
    }
    for (key, value) in options {
        if RESERVED.contains(&key.trim_start_matches("topic.")) {
            return Err(Error::new(format!(
                "the option '{key}' is Tarn's to set: a stream keeps every committed \
                 message, from the earliest"
            )));
        }
        let is_secret = [
            "password",
            "secret",
            "passphrase",
            "key.pem",
            "jaas",
            "oauthbearer.config",
        ]
        .iter()
        .any(|word| key.to_lowercase().contains(word));
        if is_secret && !value.starts_with("env:") {
            return Err(Error::new(format!(
                "the option '{key}' is never stored: it comes from the environment"
            ))
            .with_help([format!("write '{key}' 'env:NAME'")]));
        }
    }
    Ok(())
}

/// The columns of a stream's Delta table: the position, the declared ones, and those of a reject.
fn schema(columns: &[ColumnSpec]) -> Result<Schema> {
    let position = POSITION.into_iter().zip([
        DataType::Int32,
        DataType::Int64,
        DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
    ]);
    let declared = columns
        .iter()
        .map(|column| Ok((column.name.as_str(), storable(&column.arrow_type()?)?)))
        .collect::<Result<Vec<_>>>()?;
    let all = position.chain(declared).chain(REJECT.into_iter().zip([
        DataType::Utf8,
        DataType::Binary,
        DataType::Binary,
    ]));
    Ok(Schema::new(
        all.map(|(name, data_type)| Field::new(name, data_type, true))
            .collect::<Vec<_>>(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_option(key: &str, value: &str) -> Result<()> {
        let options = BTreeMap::from([
            ("bootstrap.servers".to_owned(), "localhost:9092".to_owned()),
            (key.to_owned(), value.to_owned()),
        ]);
        check_options("clicks", &options)
    }

    #[test]
    fn a_secret_must_come_from_the_environment() {
        assert!(check_option("sasl.password", "env:PASSWORD").is_ok());
        assert!(check_option("sasl.password", "plain").is_err());
    }

    #[test]
    fn a_reserved_option_is_refused_with_the_topic_prefix_too() {
        assert!(check_option("auto.offset.reset", "latest").is_err());
        assert!(check_option("topic.auto.offset.reset", "latest").is_err());
    }
}
