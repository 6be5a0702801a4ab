//! `RESTORE TABLE`

use datafusion::sql::sqlparser::ast::TableVersion;
use tarn_catalog::Kind;
use tarn_common::{Error, Name, Outcome, Result};
use tarn_dialect::planner::AsOf;
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_tables::delta::restoration;

use super::kind::Allowed;
use super::redefine::redefine;
use crate::access::Privilege;
use crate::resolve::{Need, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{full_name, rewritable_delta, version_of};

pub struct Restore {
    name: Name,
    version: TableVersion,
}

impl Statement for Restore {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "RESTORE, VERSION AS OF",
            &[
                "RESTORE TABLE table TO {VERSION | TIMESTAMP} AS OF value",
                "SELECT ... FROM table {VERSION | TIMESTAMP} AS OF value",
            ],
            &[
                "SELECT * FROM orders VERSION AS OF 1;",
                "RESTORE TABLE orders TO VERSION AS OF 2;",
            ],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if !parser.take("RESTORE") {
            return Ok(None);
        }
        let _ = parser.take("TABLE");
        let name = parser.name()?;
        let _ = parser.take("TO");
        let version = if parser.take("VERSION AS OF") {
            TableVersion::VersionAsOf(parser.expr()?)
        } else if parser.take("TIMESTAMP AS OF") {
            TableVersion::TimestampAsOf(parser.expr()?)
        } else {
            return Err(parser.expected("VERSION AS OF or TIMESTAMP AS OF"));
        };
        Ok(Some(Self { name, version }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let object = names.resolve(Kind::Table, &self.name, Need::Modify)?;
        let restore = async {
            let latest = rewritable_delta(names.context, &object).await?;
            let at = AsOf::evaluate(&names.context.state, &self.version)?;
            if matches!(at, AsOf::Time(time) if time > names.context.now.timestamp_micros()) {
                return Err(Error::new("that time has not come yet"));
            }
            let earlier = version_of(&object, &latest, at).await?;
            let version = earlier.version();
            let change = restoration(&latest, earlier)?;

            // Restoring rows takes MODIFY. Restoring columns or properties takes MANAGE, like
            // ALTER.
            if change.changes_definition() {
                names
                    .rights()
                    .require(Privilege::Manage, &object)
                    .map_err(|error| {
                        error.with_help([format!(
                            "version {version} has other columns or properties"
                        )])
                    })?;
            }
            redefine(names, &object, change, "restored", &object.comment).await?;
            Ok(Outcome::Done(format!(
                "restored {} to version {version}",
                full_name(&object)
            )))
        };
        restore.await.map_err(|error| error.at(self.name.position))
    }
}
