//! `ALTER TABLE`

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_tables::delta::{alteration, with_properties, without_properties};
use tarn_tables::{Alteration, ColumnChange, ColumnPosition, NewColumn};

use super::columns::{
    check_defaults, parse_column_after_name, parse_default, parse_type, refuse_constraint,
};
use super::kind::Allowed;
use super::properties::{key, pairs};
use super::redefine::redefine;
use super::rename::rename_table;
use crate::resolve::{Need, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{full_name, rewritable_delta, writable_delta};

pub struct AlterTable {
    name: Name,
    if_present: bool,
    clause: AlterClause,
}

/// What an `ALTER TABLE` changes.
enum AlterClause {
    Columns(Alteration),
    Rename(Name),
    Set(BTreeMap<String, String>),
    Unset { keys: Vec<String>, if_present: bool },
}

/// Reads `item, ...`, in parentheses or not.
fn items<T>(parser: &mut Parser, item: impl FnMut(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
    if *parser.peek(0) == Token::LParen {
        parser.list(item)
    } else {
        parser.separated(item)
    }
}

fn take_column_word(parser: &mut Parser) -> bool {
    parser.take("COLUMNS") || parser.take("COLUMN")
}

/// Reads one column of `ADD COLUMNS`, and where it goes.
fn new_column(parser: &mut Parser) -> Result<NewColumn> {
    // As in `ADD COLUMN a INT, ADD COLUMN b INT`.
    let _ = parser.take("ADD COLUMN");
    refuse_constraint(parser)?;
    let path = parser.name()?;
    let spec = parse_column_after_name(parser, path.base(), false)?;
    let placing = if parser.take("FIRST") {
        ColumnPosition::First
    } else if parser.take("AFTER") {
        ColumnPosition::After(parser.identifier()?)
    } else {
        ColumnPosition::Last
    };
    Ok(NewColumn {
        path,
        spec,
        placing,
    })
}

/// Reads what follows `ALTER COLUMN name`.
fn column_change(parser: &mut Parser) -> Result<ColumnChange> {
    Ok(if parser.take("TYPE") || parser.take("SET DATA TYPE") {
        ColumnChange::Type(parse_type(parser)?)
    } else if let Some(comment) = parser.string_after("COMMENT")? {
        ColumnChange::Comment(comment)
    } else if parser.take("SET DEFAULT") {
        ColumnChange::Default(Some(parse_default(parser)?))
    } else if parser.take("DROP DEFAULT") {
        ColumnChange::Default(None)
    } else if parser.take("SET NOT NULL") {
        ColumnChange::Nullable(false)
    } else if parser.take("DROP NOT NULL") {
        ColumnChange::Nullable(true)
    } else {
        return Err(parser
            .expected("TYPE, COMMENT, SET DEFAULT, DROP DEFAULT, SET NOT NULL or DROP NOT NULL"));
    })
}

impl AlterClause {
    fn parse(parser: &mut Parser) -> Result<Self> {
        Ok(if parser.take("SET TBLPROPERTIES") {
            Self::Set(pairs(parser)?)
        } else if parser.take("UNSET TBLPROPERTIES") {
            Self::Unset {
                if_present: parser.take("IF EXISTS"),
                keys: parser.list(key)?,
            }
        } else if parser.take("RENAME TO") {
            Self::Rename(parser.name()?)
        } else if parser.take("RENAME") {
            take_column_word(parser);
            let path = parser.name()?;
            parser.expect("TO")?;
            Self::Columns(Alteration::Rename {
                path,
                to: parser.identifier()?,
            })
        } else if !parser.sees(1, "CONSTRAINT") && parser.take("ADD") {
            take_column_word(parser);
            let if_absent = parser.take("IF NOT EXISTS");
            Self::Columns(Alteration::Add {
                columns: items(parser, new_column)?,
                if_absent,
            })
        } else if parser.take("DROP COLUMNS") || parser.take("DROP COLUMN") {
            let if_present = parser.take("IF EXISTS");
            Self::Columns(Alteration::Drop {
                paths: items(parser, |parser| parser.name())?,
                if_present,
            })
        } else if parser.take("ALTER") || parser.take("CHANGE") {
            take_column_word(parser);
            Self::Columns(Alteration::Change {
                path: parser.name()?,
                change: column_change(parser)?,
            })
        } else {
            return Err(parser.expected(
                "ADD COLUMN, RENAME COLUMN, DROP COLUMN, ALTER COLUMN, RENAME TO, SET \
                 TBLPROPERTIES, UNSET TBLPROPERTIES or OWNER TO",
            ));
        })
    }
}

impl Statement for AlterTable {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "ALTER TABLE",
            &[
                "ALTER TABLE table ADD COLUMNS (column type [COMMENT '...']",
                "  [FIRST | AFTER column], ...)",
                "ALTER TABLE table {RENAME COLUMN column TO name | DROP COLUMNS (column, ...)",
                "  | RENAME TO name}",
                "ALTER TABLE table ALTER COLUMN column {TYPE wider | COMMENT '...'",
                "  | SET DEFAULT value | DROP DEFAULT | {SET | DROP} NOT NULL}",
                "ALTER TABLE table {SET TBLPROPERTIES ('key' = 'value', ...)",
                "  | UNSET TBLPROPERTIES ('key', ...)}",
                "A column may be a path into a struct, such as address.city.",
            ],
            &["ALTER TABLE orders ADD COLUMN channel STRING;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.sees_owner_change() || !parser.take("ALTER TABLE") {
            return Ok(None);
        }
        let if_present = parser.take("IF EXISTS");
        Ok(Some(Self {
            if_present,
            name: parser.name()?,
            clause: AlterClause::parse(parser)?,
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let position = self.name.position;
        self.alter(names)
            .await
            .map(Outcome::Done)
            .map_err(|error| error.at(position))
    }
}

impl AlterTable {
    /// Makes the change, and returns the status line.
    async fn alter(self, names: &Resolver<'_>) -> Result<String> {
        let object = match names.look_up(Kind::Table, &self.name, Need::Manage)? {
            Some(object) => object,
            None if self.if_present => return Ok("nothing to alter".into()),
            None => return Err(names.missing(Kind::Table, &self.name)),
        };
        let name = full_name(&object);
        let state = &names.context.defaults;

        // A rename changes only the catalog. Every other clause is a commit to the table's log.
        let (change, verb) = match &self.clause {
            AlterClause::Rename(to) => return rename_table(names, &object, to).await,
            AlterClause::Set(properties) => {
                let delta = writable_delta(names.context, &object).await?;
                (
                    with_properties(&delta, properties)?,
                    "set the properties of",
                )
            }
            AlterClause::Unset { keys, if_present } => {
                let delta = writable_delta(names.context, &object).await?;
                (
                    without_properties(&delta, keys, *if_present)?,
                    "unset the properties of",
                )
            }
            AlterClause::Columns(changes) => {
                let delta = rewritable_delta(names.context, &object).await?;
                let Some(change) = alteration(&delta, state, changes)? else {
                    return Ok(format!("{name} is like that already"));
                };
                check_defaults(state, &change.preview().declared()?)?;
                (change, "changed the columns of")
            }
        };
        redefine(names, &object, change, "altered", &object.comment).await?;
        Ok(format!("{verb} {name}"))
    }
}
