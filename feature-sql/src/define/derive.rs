//! Resolves the names in the expression of a derived feature.

use std::collections::{BTreeMap, HashSet};

use tarn_common::{Error, Name, Result};
use tarn_dialect::syntax::{Snippet, parse_expr};

use crate::host::Host;
use crate::plan::{KnownTypes, Siblings, find_one, sibling_or_stored, type_of};
use crate::stored::{DefinitionKind, Feature, references};

/// What the items of one statement can refer to, besides the stored features.
pub struct Scope {
    /// The items so far.
    pub siblings: Siblings,
    types: KnownTypes,
    /// Whether the statement has `IN schema`.
    names_schema: bool,
}

impl Scope {
    pub fn new(names_schema: bool) -> Self {
        Self {
            siblings: Siblings::new(),
            types: KnownTypes::new(),
            names_schema,
        }
    }

    /// Lets later items refer to `feature`.
    pub fn add(&mut self, feature: Feature) {
        self.types.remove(&feature.name.key());
        self.siblings.insert(feature.name.key(), feature);
    }

    /// Defines the derived feature `name`: resolves its inputs, and checks its types.
    pub async fn derive(
        &mut self,
        host: &dyn Host,
        name: &Name,
        expression: &Snippet,
    ) -> Result<DefinitionKind> {
        let mut written = Vec::new();
        references(&mut parse_expr(&expression.text)?, |name, _| {
            written.push(name)
        });

        // Only a feature that exists already can be among the inputs of its own inputs.
        let is_replaced = host.feature(name)?.is_some();
        let mut inputs = BTreeMap::new();
        for reference in &written {
            let input = self.resolve(host, name, reference)?;
            if is_replaced && self.depends_on(host, &input, name)? {
                return Err(cycle(name).at(reference.position));
            }
            inputs.insert(reference.key(), input.name);
        }
        let kind = DefinitionKind::Derived {
            expression: expression.text.clone(),
            inputs,
        };
        type_of(host, &kind, &self.siblings, &mut self.types).await?;
        if written.is_empty() {
            return Err(Error::new(
                "a derived feature is an expression over other features, and this names none",
            ));
        }
        Ok(kind)
    }

    /// The feature that `reference` means in the definition of `name`: an earlier item, or else a
    /// feature of the statement's `IN schema`, or else the one that it means anywhere.
    fn resolve(&self, host: &dyn Host, name: &Name, reference: &Name) -> Result<Feature> {
        let is_bare = reference.parts.len() == 1;
        let nearby = if is_bare {
            Name::new(name.qualifier()).child(reference.base())
        } else {
            // If the schema does not exist, the search below says so.
            host.full_name(reference).unwrap_or(reference.clone())
        };
        if let Some(sibling) = self.siblings.get(&nearby.key()) {
            return Ok(sibling.clone());
        }
        // A feature cannot be its own input, so its own name means another schema's.
        if is_bare && self.names_schema && nearby != *name && host.feature(&nearby)?.is_some() {
            let position = reference.position;
            return find_one(host, &Name { position, ..nearby });
        }
        find_one(host, reference).map_err(|error| if nearby == *name { cycle(name) } else { error })
    }

    /// Whether `feature` is the feature `name`, or is derived from it, directly or not.
    fn depends_on(&self, host: &dyn Host, feature: &Feature, name: &Name) -> Result<bool> {
        let mut seen = HashSet::from([feature.name.key()]);
        let mut pending = vec![feature.clone()];
        while let Some(feature) = pending.pop() {
            for input in feature.definition.inputs() {
                if seen.insert(input.key()) {
                    pending.push(sibling_or_stored(host, input, &self.siblings)?);
                }
            }
        }
        Ok(seen.contains(&name.key()))
    }
}

/// The error for a definition that refers to itself.
pub fn cycle(name: &Name) -> Error {
    Error::new(format!(
        "feature {name} would depend on itself, which is a cycle"
    ))
}
