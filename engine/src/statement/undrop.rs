//! `UNDROP TABLE` and `SHOW TABLES DROPPED`

use tarn_catalog::{Kind, undrop};
use tarn_common::{Error, ErrorKind, Name, Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};

use super::kind::Allowed;
use crate::resolve::{Resolver, describe_dropped, dropped_tables};
use crate::statement::kind::Statement;
use crate::warehouse::{already_exists, kind_and_name};

pub enum Undrop {
    /// The table that was last dropped under this name.
    Named(Name),
    WithId(u64),
    Show(Option<Name>),
}

impl Statement for Undrop {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "UNDROP",
            &[
                "UNDROP TABLE {name | WITH ID n}",
                "SHOW TABLES DROPPED [IN schema]",
                "A dropped table can be brought back for 7 days, unless PURGE has deleted its",
                "  files.",
            ],
            &["UNDROP TABLE orders;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("SHOW TABLES DROPPED") {
            return Ok(Some(Self::Show(parser.scope()?)));
        }
        if !parser.take("UNDROP") {
            return Ok(None);
        }
        parser.expect("TABLE")?;
        if !parser.take("WITH ID") {
            return Ok(Some(Self::Named(parser.name()?)));
        }
        let refusal = parser.expected("an id that SHOW TABLES DROPPED lists");
        let id = parser
            .string()
            .unwrap_or_else(|_| parser.sql().next_token().to_string());
        Ok(Some(Self::WithId(id.parse().map_err(|_| refusal)?)))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let mut tables = dropped_tables(names)?.into_iter();
        let (found, sought, position) = match self {
            Self::Show(schema) => {
                let schema = names
                    .qualified(Kind::Schema, schema.as_ref().unwrap_or(&names.context.home))?;
                let tables: Vec<_> = tables
                    .filter(|table| Name::new(&table.path[..2]) == schema)
                    .collect();
                // The schema may have been dropped with its tables, but a slip in its name is an
                // error.
                if tables.is_empty() {
                    names.container(Kind::Schema, Some(&schema))?;
                }
                return describe_dropped(&tables);
            }
            Self::Named(name) => {
                let full = names.qualified(Kind::Table, &name)?;
                (
                    tables.find(|table| Name::new(&table.path) == full),
                    full.to_string(),
                    name.position,
                )
            }
            Self::WithId(id) => (
                tables.find(|table| table.id.cast_unsigned() == id),
                format!("with the id {id}"),
                None,
            ),
        };
        let table = found.ok_or_else(|| {
            Error::of_kind(
                ErrorKind::Missing,
                format!("there is no dropped table {sought}"),
            )
            .with_help([
                "SHOW TABLES DROPPED lists those of the last 7 days that you may \
                     manage, unless they were purged",
            ])
            .at(position)
        })?;

        // The table goes back under its old name, which takes the privilege to create it there.
        let name = Name {
            position,
            ..Name::new(&table.path)
        };
        let parent = names.parent(Kind::Table, &name, false).map_err(|error| {
            let is_missing = error.kind() == ErrorKind::Missing;
            error.with_help(
                is_missing.then_some("create it again, and the table can come back into it"),
            )
        })?;
        names
            .rights()
            .require_create(Kind::Table, parent, None)
            .map_err(|error| error.at(position))?;
        let object = names.context.commit(|objects| {
            match objects.find(parent, Kind::Table, name.base())? {
                Some(taken) => Err(already_exists(&taken)
                    .with_help(["rename or drop that first"])
                    .at(position)
                    .into()),
                None => Ok(undrop(objects, &table, parent)?),
            }
        })?;
        Ok(Outcome::Done(format!(
            "brought back {}",
            kind_and_name(&object)
        )))
    }
}
