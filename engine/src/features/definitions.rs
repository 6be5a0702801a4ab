//! Saves the features of one `CREATE FEATURES`, with their links to what they use.

use tarn_catalog::{Dependency, Kind, Object};
use tarn_common::{Name, Result};
use tarn_feature_sql::{Feature, ObjectKind};

use crate::resolve::{Resolver, known_object};
use crate::warehouse::{Change, check_tables_unchanged, save, to_json};

/// A feature that another is derived from.
enum DerivedFrom {
    /// A feature of the catalog, as this statement read it.
    Stored(Object),
    /// A feature that the same statement defines, at this index.
    Sibling(usize),
}

/// Adds or replaces features, all or none. Each may depend on those before it.
pub fn save_features(names: &Resolver, features: &[Feature]) -> Result<()> {
    let context = names.context;
    let changes = features
        .iter()
        .map(|feature| feature_change(names, feature))
        .collect::<Result<Vec<_>>>()?;

    // `TEMP` features are saved one by one in the session, where the later ones find the earlier.
    if features.iter().any(Feature::is_temporary) {
        for (feature, mut change) in features.iter().zip(changes) {
            for input in feature.definition.inputs() {
                if let Some(object) = context.feature(input)? {
                    change.draft.dependencies.push(Dependency::from(&object));
                }
            }
            save(context, &change)?;
        }
        return Ok(());
    }

    // Find the inputs first, since the context cannot read inside a transaction.
    let find_input = |name: &Name| match features.iter().position(|sibling| sibling.name == *name) {
        Some(index) => Ok(DerivedFrom::Sibling(index)),
        None => known_object(context, ObjectKind::Feature, name).map(DerivedFrom::Stored),
    };
    let mut all_inputs = Vec::new();
    for feature in features {
        let inputs = feature.definition.inputs().into_iter().map(find_input);
        all_inputs.push(inputs.collect::<Result<Vec<_>>>()?);
    }

    context.commit(|objects| {
        check_tables_unchanged(context, objects)?;
        let mut saved: Vec<Object> = Vec::new();
        for (mut change, inputs) in changes.into_iter().zip(all_inputs) {
            for input in &inputs {
                let object = match input {
                    DerivedFrom::Stored(object) => Some(object),
                    DerivedFrom::Sibling(index) => saved.get(*index),
                };
                change
                    .draft
                    .dependencies
                    .extend(object.map(Dependency::from));
            }

            // A feature that this statement has just saved is not a concurrent dependant.
            change.checked.extend(saved.iter().cloned());
            change.apply(objects)?;
            saved.extend(objects.find(change.draft.parent, Kind::Feature, &change.draft.name)?);
        }
        Ok(())
    })
}

/// The change that creates or replaces `feature`, linked to its sources but not yet to other
/// features.
fn feature_change(names: &Resolver<'_>, feature: &Feature) -> Result<Change> {
    let parent = names.parent(Kind::Feature, &feature.name, feature.is_temporary())?;
    let mut draft = names.context.draft(
        parent,
        Kind::Feature,
        feature.name.base(),
        feature.comment.clone(),
        to_json(&feature.definition)?,
    );
    draft.dependencies = names
        .context
        .links(feature.definition.sources().iter().map(|target| target.id))?;

    let old = names.context.feature(&feature.name)?;
    names
        .rights()
        .require_create(Kind::Feature, parent, old.as_ref())
        .map_err(|error| error.at(feature.name.position))?;
    let checked = match &old {
        Some(old) => names.context.dependants(old)?,
        None => Vec::new(),
    };
    Ok(Change {
        draft,
        old,
        checked,
    })
}
