//! The catalog as the home of features.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use tarn_catalog::{Kind, Link, Object};
use tarn_common::{Name, Outcome, Result};
use tarn_dialect::planner::Bindings;
use tarn_dialect::syntax::Removal;
use tarn_feature_sql::{Feature, Registry, Sources};

use super::{Need, Resolver};
use crate::access::Privilege;
use crate::objects::{Change, TEMPORARY, conflict};
use crate::statement::drop_objects;
use crate::stored::{definition, full_name, to_json};

impl Resolver<'_> {
    pub fn to_feature(object: &Object) -> Result<Feature> {
        Ok(Feature { name: full_name(object), comment: object.comment.clone(), definition: definition(object)? })
    }

    /// The feature with this full name.
    pub fn feature_object(&self, name: &Name) -> Result<Option<Object>> {
        if name.parts.len() == 1 {
            self.context.find(TEMPORARY, Kind::Feature, name.base())
        } else {
            self.lasting(Kind::Feature, name)
        }
    }

    fn feature_change(&self, feature: &Feature) -> Result<Change> {
        let parent = self.parent(Kind::Feature, &feature.name, feature.is_temporary())?;
        let mut draft = self.context.draft(
            parent,
            Kind::Feature,
            feature.name.base(),
            feature.comment.clone(),
            to_json(&feature.definition)?,
        );
        draft.dependencies = self.context.links(feature.definition.sources().iter().map(|target| target.id))?;
        let old = self.feature_object(&feature.name)?;
        self.require_place(Kind::Feature, parent, old.as_ref()).map_err(|error| error.at(feature.name.position))?;
        let checked = old.as_ref().map_or(Ok(Vec::new()), |old| self.context.dependants(old))?;
        Ok(Change { draft, old, checked })
    }
}

#[async_trait]
impl Sources for Resolver<'_> {
    fn default_state(&self) -> &Arc<SessionState> {
        &self.context.defaults
    }

    async fn bind(&self, query: Box<Query>) -> Result<(LogicalPlan, Bindings)> {
        self.bind_query(query).await
    }

    async fn plan(&self, query: Box<Query>, bindings: &Bindings) -> Result<LogicalPlan> {
        self.stored_query(query, bindings).await
    }
}

impl Registry for Resolver<'_> {
    fn full_name(&self, name: &Name) -> Result<Name> {
        let schema = self.context.get(self.parent(Kind::Feature, name, false)?)?.ok_or_else(conflict)?;
        Ok(Name { position: name.position, ..full_name(&schema) }.child(name.base()))
    }

    fn find_features(&self, name: &Name) -> Result<Vec<Feature>> {
        if name.base() != "*" {
            return Ok(vec![Self::to_feature(&self.resolve(Kind::Feature, name, Need::Use)?)?]);
        }
        let objects = match self.bound.and_then(|bindings| bindings.get(Kind::Feature.as_str(), name)) {
            Some(targets) => targets.iter().map(|target| self.target(target)).collect::<Result<_>>()?,
            None => {
                let schema = self.container(Kind::Schema, Some(&Name::new(name.qualifier())))?;
                let all = self.context.list(schema.id, Kind::Feature)?;
                // To leave out the unseen would give each user other columns.
                if !all.iter().all(|feature| self.sees(feature)) {
                    self.require(Privilege::ReadFeature, &schema)
                        .map_err(|error| error.with_help(["`*` takes READ FEATURE on every feature in the schema"]))?;
                }
                all
            }
        };
        self.record(Kind::Feature, name, &objects);
        objects.iter().map(Self::to_feature).collect()
    }

    fn feature(&self, full_name: &Name) -> Result<Option<Feature>> {
        self.feature_object(full_name)?.as_ref().map(Self::to_feature).transpose()
    }

    fn list_features(&self, schema: Option<&Name>) -> Result<Vec<Feature>> {
        self.list(Kind::Feature, schema)?.iter().map(Self::to_feature).collect()
    }

    fn may_read(&self, feature: &Feature) -> Result<()> {
        if self.user.is_admin() { Ok(()) } else { self.require_values_of(&feature.name) }
    }

    fn may_materialize(&self, feature: &Feature) -> Result<()> {
        self.may_read(feature)?;
        self.require(Privilege::Manage, &self.feature_object(&feature.name)?.ok_or_else(conflict)?)
    }

    fn dependants(&self, feature: &Feature) -> Result<Vec<String>> {
        let dependants =
            self.feature_object(&feature.name)?.map_or(Ok(Vec::new()), |object| self.context.dependants(&object))?;
        Ok(dependants.iter().filter(|object| object.part_of.is_none()).map(|object| self.titled(object)).collect())
    }

    fn save_features(&self, features: &[Feature]) -> Result<()> {
        let changes = features.iter().map(|feature| self.feature_change(feature)).collect::<Result<Vec<_>>>()?;
        if features.iter().any(Feature::is_temporary) {
            for (feature, mut change) in features.iter().zip(changes) {
                for input in feature.definition.inputs() {
                    change.draft.dependencies.extend(self.feature_object(input)?.as_ref().map(Link::from));
                }
                self.context.save(&change)?;
            }
            return Ok(());
        }

        // An input is linked as this statement read it, unless the statement itself defines it.
        let mut inputs = Vec::new();
        for feature in features {
            let own = |name: &Name| features.iter().position(|sibling| sibling.name == *name);
            let links = feature.definition.inputs().into_iter().map(|name| {
                own(name)
                    .map_or_else(|| self.feature_object(name)?.ok_or_else(conflict).map(Err), |index| Ok(Ok(index)))
            });
            inputs.push(links.collect::<Result<Vec<Result<usize, Object>>>>()?);
        }
        self.context.commit(|objects| {
            self.context.check_tables_unchanged(objects)?;
            let mut saved: Vec<Object> = Vec::new();
            for (mut change, inputs) in changes.into_iter().zip(inputs) {
                let links = inputs.iter().filter_map(|input| {
                    input.as_ref().map_or_else(Some, |&sibling| saved.get(sibling)).map(Link::from)
                });
                change.draft.dependencies.extend(links);
                change.checked.extend(saved.iter().cloned());
                change.apply(objects)?;
                saved.extend(objects.find(change.draft.parent, Kind::Feature, &change.draft.name)?);
            }
            Ok(())
        })
    }

    fn drop_features(&self, removal: &Removal) -> Result<Outcome> {
        drop_objects(self, Kind::Feature, removal)
    }
}
