//! The `SHOW` statements that list catalogs, schemas, tables, views, functions, operators and
//! settings.

use datafusion::arrow::array::ArrayRef;
use tarn_catalog::{Kind, Object, ROOT};
use tarn_common::{Name, Outcome, Result, text_column};
use tarn_dialect::syntax::{HelpTopic, Parser};

use super::kind::Allowed;
use super::{operators, settings};
use crate::resolve::{Resolver, built_in_signatures, signature_of, table_type};
use crate::statement::kind::Statement;
use crate::warehouse::{TEMPORARY, definition, full_name};

pub enum Show {
    Catalogs,
    Schemas(Option<Name>),
    /// Tables and views, or with `Kind::View` only views.
    Tables(Kind, Option<Name>),
    Functions(Option<Name>),
    Operators,
    /// One setting, or all.
    Settings(Option<Name>),
}

impl Statement for Show {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "SHOW",
            &[
                "SHOW {CATALOGS | ONLINE STORES | OPERATORS | USERS | TOKENS}",
                "SHOW {SCHEMAS | TABLES | VIEWS | FUNCTIONS | FEATURES | MATERIALIZATIONS",
                "  | STREAMS | MODELS | ENDPOINTS} [IN name]",
                "SHOW CREATE {TABLE | VIEW | FUNCTION | FEATURE} name",
                "SHOW GRANTS ON kind name",
            ],
            &["SHOW CREATE FEATURE spent;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        // `Describe` and `Undrop` parse these, and come later in the list of statements.
        let is_other = ["CREATE", "COLUMNS", "TABLES DROPPED"]
            .iter()
            .any(|words| parser.sees(1, words));
        if is_other || !parser.take("SHOW") {
            return Ok(None);
        }
        Ok(Some(if parser.take("CATALOGS") {
            Self::Catalogs
        } else if parser.take("SCHEMAS") || parser.take("DATABASES") {
            Self::Schemas(parser.scope()?)
        } else if parser.take("TABLES") {
            Self::Tables(Kind::Table, parser.scope()?)
        } else if parser.take("VIEWS") {
            Self::Tables(Kind::View, parser.scope()?)
        } else if parser.take("FUNCTIONS") {
            Self::Functions(parser.scope()?)
        } else if parser.take("OPERATORS") {
            Self::Operators
        } else if parser.take("ALL") {
            Self::Settings(None)
        } else if parser.sees(0, "datafusion") || parser.sees(0, "tarn") {
            Self::Settings(Some(parser.name()?))
        } else {
            return Err(parser.expected(
                "CATALOGS, SCHEMAS, TABLES, VIEWS, COLUMNS, FUNCTIONS, FEATURES, \
                 MATERIALIZATIONS, RUNS, STREAMS, MODELS, ENDPOINTS, ONLINE STORES, \
                 TBLPROPERTIES, OPERATORS, GRANTS, USERS, CREATE, ALL or a setting",
            ));
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        match self {
            Self::Catalogs => listing(&names.children(ROOT, Kind::Catalog)?, None),
            Self::Schemas(catalog) => listing(
                &names.children(
                    names.container(Kind::Catalog, catalog.as_ref())?.id,
                    Kind::Schema,
                )?,
                None,
            ),
            Self::Tables(kind, schema) => {
                let mut objects = names.list(kind, schema.as_ref())?;
                objects.retain(|object| kind == Kind::Table || object.kind == kind);
                listing(&objects, Some(("type", text_column(&objects, table_type))))
            }
            Self::Functions(schema) => functions(names, schema.as_ref()),
            Self::Operators => operators::show(names),
            Self::Settings(name) => settings::show(names.context, name.as_ref()),
        }
    }
}

/// The name and the comment of each object, with the column `detail` between them.
fn listing(objects: &[Object], detail: Option<(&'static str, ArrayRef)>) -> Result<Outcome> {
    let names = text_column(objects, |object| object.name().to_owned());
    let comments = text_column(objects, |object| object.comment.clone());
    Outcome::rows(
        [("name", names)]
            .into_iter()
            .chain(detail)
            .chain([("comment", comments)]),
    )
}

/// The table functions of a schema; without one, also the `TEMP` and the built-in ones.
fn functions(names: &Resolver, schema: Option<&Name>) -> Result<Outcome> {
    let mut rows = Vec::new();
    for object in names.list(Kind::Function, schema)? {
        let signature = signature_of(
            &names.context.defaults,
            &full_name(&object),
            &definition(&object)?,
        )?;
        rows.push((
            object.name().to_owned(),
            if object.parent == TEMPORARY {
                "TEMP"
            } else {
                "CATALOG"
            },
            signature,
            object.comment,
        ));
    }
    rows.extend(
        built_in_signatures(names)
            .into_iter()
            .filter(|_| schema.is_none())
            .map(|signature| (signature.name.clone(), "BUILT-IN", signature, None)),
    );
    Outcome::rows([
        ("name", text_column(&rows, |row| row.0.clone())),
        ("type", text_column(&rows, |row| row.1.to_owned())),
        ("signature", text_column(&rows, |row| row.2.to_string())),
        ("comment", text_column(&rows, |row| row.3.clone())),
    ])
}
