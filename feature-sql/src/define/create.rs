//! `CREATE FEATURE` and `CREATE FEATURES`.

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::{Error, Name, Outcome, Result};
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser, parse};

use super::derive::{Scope, cycle};
use super::syntax::{DefinitionSyntax, FeatureItem, FromClause, SHAPE};
use crate::aggregates::Aggregate;
use crate::host::{Host, ObjectKind, Writer};
use crate::plan::{SourcePlan, request_type};
use crate::statement::FeatureStatementKind;
use crate::stored::{Definition, DefinitionKind, Feature, Source, Windowed, comma_separated};

/// `CREATE FEATURE`, which has one item, or `CREATE FEATURES`, whose items share one source.
#[derive(Debug)]
pub struct CreateFeatures {
    pub creation: CreateOptions,
    pub schema: Option<Name>,
    pub items: Vec<FeatureItem>,
    pub from: Option<FromClause>,
}

impl FeatureStatementKind for CreateFeatures {
    fn help() -> Vec<HelpTopic> {
        vec![
            HelpTopic::new(
                "CREATE FEATURE, CREATE FEATURES",
                &[
                    "CREATE [OR REPLACE] [TEMP] FEATURE [name] AS definition [source]",
                    "CREATE [OR REPLACE] [TEMP] FEATURES [IN schema]",
                    "    (definition [AS name], ...) source",
                    "  definition: aggregate(x) [IGNORE NULLS] OVER window [DELAY d] | LATEST(x)",
                    "    | REQUEST (column type) | an expression of features",
                    "  window: ROLLING (d | UNBOUNDED) | TUMBLING (d [OFFSET d])",
                    "    | SLIDING (d EVERY d [OFFSET d])",
                    "  source: FROM table [WHERE condition] ENTITY (column, ...) TIMESERIES column",
                    "    [THEN BY column]",
                    "  d: n {MILLISECONDS | SECONDS | MINUTES | HOURS | DAYS | WEEKS}",
                ],
                &[
                    "CREATE FEATURE spent AS sum(amount) OVER SLIDING (7 DAYS EVERY 1 DAY)",
                    "  FROM orders ENTITY (customer) TIMESERIES ts;",
                ],
            )
            .listing("aggregate", Aggregate::names()),
        ]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let (creation, schema, items) = if let Some(creation) = parser.create("FEATURE")? {
            // COMMENT is the feature's name unless a string follows it.
            let unnamed = parser.sees(0, "AS")
                || (parser.sees(0, "COMMENT")
                    && matches!(parser.peek(1), Token::SingleQuotedString(_)));
            let name = (!unnamed).then(|| parser.name()).transpose()?;
            let comment = parser.string_after("COMMENT")?;
            parser.expect("AS")?;
            (
                creation,
                None,
                vec![FeatureItem {
                    name,
                    comment,
                    position: parser.position(),
                    body: DefinitionSyntax::parse(parser)?,
                }],
            )
        } else if let Some(creation) = parser.create("FEATURES")? {
            let schema = parser.take("IN").then(|| parser.name()).transpose()?;
            let items = parser.list(|parser| {
                let position = parser.position();
                let body = DefinitionSyntax::parse(parser)?;
                let name = parser.take("AS").then(|| parser.identifier()).transpose()?;
                Ok(FeatureItem {
                    name,
                    comment: parser.string_after("COMMENT")?,
                    body,
                    position,
                })
            })?;
            (creation, schema, items)
        } else {
            return Ok(None);
        };

        let from = parser
            .take("FROM")
            .then(|| FromClause::parse(parser))
            .transpose()?;

        // With FROM, every item must be windowed. Without it, none may be.
        let mismatched = items
            .iter()
            .find(|item| matches!(item.body, DefinitionSyntax::Windowed { .. }) != from.is_some());
        match (mismatched, &from) {
            (None, _) => Ok(Some(Self {
                creation,
                schema,
                items,
                from,
            })),
            (Some(_), None) => Err(parser.expected("FROM").with_help([SHAPE])),
            (Some(item), Some(_)) => Err(Error::new(
                "with FROM, a definition is exactly one aggregate OVER a window, or LATEST",
            )
            .with_help([
                SHAPE,
                "a REQUEST, or an expression over other features, takes no FROM",
            ])
            .at(item.position)),
        }
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        let host = writer.host();
        let source = match &self.from {
            Some(from) => Some(bind(host, from).await?),
            None => None,
        };

        // Check every item before any is saved. `changed` has those that are new or replaced.
        let mut scope = Scope::new(self.schema.is_some());
        let mut changed = Vec::new();
        for item in &self.items {
            let name = self
                .full_name(host, item)
                .map_err(|error| error.at(item.position))?;
            if scope.siblings.contains_key(&name.key()) {
                return Err(name
                    .error(format!("feature {name} is defined twice"))
                    .at(item.position));
            }
            let definition = Definition(
                define(host, &name, &item.body, source.as_ref(), &mut scope)
                    .await
                    .map_err(|error| error.at(item.position))?,
            );
            let feature = Feature {
                name,
                comment: item.comment.clone(),
                definition,
            };
            check_no_temp_references(&feature).map_err(|error| error.at(item.position))?;
            match host.feature(&feature.name)? {
                Some(old)
                    if !self
                        .replaces(host, item, &old, &feature)
                        .map_err(|error| error.at(item.position))? =>
                {
                    scope.add(old)
                }
                _ => {
                    changed.push(feature.clone());
                    scope.add(feature);
                }
            }
        }
        if !changed.is_empty() {
            writer.save_features(&changed)?;
        }
        let features = Vec::from_iter(scope.siblings.values());
        Ok(Outcome::Done(match (&changed[..], &features[..]) {
            ([], [feature]) => format!("feature {} exists already", feature.name),
            ([feature], _) => format!("created feature {}", feature.name),
            _ => format!("created {} features", changed.len()),
        }))
    }
}

impl CreateFeatures {
    /// The full name of the feature that `item` defines, from its written or its generated name.
    fn full_name(&self, host: &dyn Host, item: &FeatureItem) -> Result<Name> {
        let name = match &item.name {
            Some(name) => name.clone(),
            None => Name::new([item.body.generated_name()?]),
        };
        let name = self
            .schema
            .as_ref()
            .map_or(name.clone(), |schema| schema.child(name.base()));
        match name.parts.len() {
            _ if name.base() == "*" => {
                Err(name.error("a feature cannot be called `*`, which stands for all in a schema"))
            }
            1 if self.creation.temporary => Ok(name),
            _ if self.creation.temporary => {
                Err(name.error("a TEMP feature is in no schema, so its name has one part"))
            }
            _ => host.full_name(&name),
        }
    }

    /// Whether `new` takes the place of `old`, which has its name.
    fn replaces(
        &self,
        host: &dyn Host,
        item: &FeatureItem,
        old: &Feature,
        new: &Feature,
    ) -> Result<bool> {
        let name = &new.name;
        let same = old.definition.same_as(&new.definition);
        if !same && item.name.is_none() {
            return Err(name
                .error(format!(
                    "the generated name {name} belongs to a different definition"
                ))
                .with_help(
                    host.may_read(old)
                        .ok()
                        .map(|()| format!("that is {}", old.definition)),
                )
                .with_help(["give this one a name"]));
        }
        if !self.creation.replace {
            let exists = name.error(format!("feature {name} already exists"));
            return if self.creation.if_absent {
                Ok(false)
            } else {
                Err(exists)
            };
        }
        match host.dependants(ObjectKind::Feature, &old.name)? {
            dependants if same || dependants.is_empty() => Ok(true),
            dependants => Err(name
                .error(format!(
                    "feature {name} cannot change, because these depend on it: {}",
                    comma_separated(dependants)
                ))
                .with_help([
                    "create the new definition under another name, or DROP FEATURE ... CASCADE",
                ])),
        }
    }
}

/// Resolves the names in a `FROM` clause, and checks its filter and its columns.
async fn bind<'a>(host: &'a dyn Host, from: &FromClause) -> Result<(Source, SourcePlan<'a>)> {
    let in_statement = |error: Error| error.from_origin(from.relation_at);
    let (rows, mut bindings) = host
        .bind(from.source.query()?)
        .await
        .map_err(in_statement)?;
    // A plain table's columns are used by name, so features of any age can share its scan.
    if parse(&from.source.relation, |parser| parser.name()).is_ok() {
        bindings.columns.clear();
    }
    let plan = SourcePlan::new(host.default_state(), rows).map_err(in_statement)?;
    plan.filter(&from.source)
        .map_err(|error| error.from_origin(from.filter_at.unwrap_or(from.relation_at)))?;
    plan.check_columns(&from.source)?;
    Ok((
        Source {
            bindings,
            ..from.source.clone()
        },
        plan,
    ))
}

/// Checks the definition of the feature `name`, and turns it into its stored form.
async fn define(
    host: &dyn Host,
    name: &Name,
    body: &DefinitionSyntax,
    source: Option<&(Source, SourcePlan<'_>)>,
    scope: &mut Scope,
) -> Result<DefinitionKind> {
    match (body, source) {
        (
            DefinitionSyntax::Windowed {
                aggregate,
                input,
                window,
                ..
            },
            Some((source, plan)),
        ) => {
            if source
                .bindings
                .targets_of("feature")
                .any(|target| target.name == *name)
            {
                return Err(cycle(name));
            }
            let text = input.as_ref().map(|input| input.text.clone());
            let windowed = Windowed {
                aggregate: *aggregate,
                input: text,
                window: *window,
                source: source.clone(),
            };
            plan.measure(&windowed).map_err(|error| match input {
                Some(input) => error.from_origin(input.origin),
                None => error,
            })?;
            Ok(DefinitionKind::Windowed(Box::new(windowed)))
        }
        (DefinitionSyntax::Request { column, data_type }, _) => {
            request_type(&data_type.text).map_err(|error| error.from_origin(data_type.origin))?;
            Ok(DefinitionKind::Request {
                column: column.base().into(),
                data_type: data_type.text.clone(),
            })
        }
        (DefinitionSyntax::Derived(expression), _) => scope
            .derive(host, name, expression)
            .await
            .map_err(|error| error.from_origin(expression.origin)),
        (DefinitionSyntax::Windowed { .. }, None) => Err(Error::new("an aggregate needs FROM")),
    }
}

/// Refuses a stored feature that refers to a `TEMP` object, which it would outlive.
pub fn check_no_temp_references(feature: &Feature) -> Result<()> {
    let sources = feature
        .definition
        .sources()
        .into_iter()
        .map(|target| &target.name);
    match sources
        .chain(feature.definition.inputs())
        .find(|name| name.parts.len() == 1)
    {
        Some(name) if !feature.is_temporary() => Err(Error::new(format!(
            "feature {} is stored, so it cannot refer to the TEMP object {name}",
            feature.name
        ))
        .with_help([format!("store {name} too, or write CREATE TEMP FEATURE")])),
        _ => Ok(()),
    }
}
