//! What the names in a stored definition stood for when it was created.

use std::collections::BTreeMap;
use std::path::PathBuf;

use datafusion::sql::sqlparser::ast::{Query, Spanned};
use serde::{Deserialize, Serialize};
use tarn_common::{Name, same_name};

use crate::syntax::{each_relation, replace_spans};

/// Stored beside SQL text, so that no later `USE` or `TEMP` object changes what it means.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Bindings {
    /// The targets of each name, keyed by its kind and the name as written. `schema.*` has several.
    names: BTreeMap<String, Vec<Target>>,
    /// The directory that relative paths start from, if the text has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory: Option<PathBuf>,
    /// Whether the text names a path.
    #[serde(default)]
    pub reads_files: bool,
    /// Whether an object that the text refers to has been renamed since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_renamed: bool,
    /// The columns that each table had, by the table's id. The text sees those, in that order.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub columns: BTreeMap<i64, Vec<String>>,
}

/// An object that a name was bound to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Target {
    /// Its identity, where the catalog has such a thing.
    pub id: i64,
    /// Its full name; a `TEMP` object's has one part.
    pub name: Name,
}

impl Bindings {
    /// Records what `written` stands for as the name of a `kind`, such as "table".
    pub fn bind(&mut self, kind: &str, written: &Name, targets: Vec<Target>) {
        self.names
            .insert(format!("{kind} {}", written.key()), targets);
    }

    /// What was recorded for `written`.
    pub fn get(&self, kind: &str, written: &Name) -> Option<&[Target]> {
        self.names
            .get(&format!("{kind} {}", written.key()))
            .map(Vec::as_slice)
    }

    /// Records that the object `id` has a new full name.
    pub fn rename(&mut self, id: i64, name: &Name) {
        for target in self
            .names
            .values_mut()
            .flatten()
            .filter(|target| target.id == id)
        {
            target.name = name.clone();
            self.has_renamed = true;
        }
    }

    /// Everything that the text refers to.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.names.values().flatten()
    }

    /// What the text refers to as a `kind`.
    pub fn targets_of(&self, kind: &str) -> impl Iterator<Item = &Target> {
        self.names
            .iter()
            .filter(move |(key, _)| key.split(' ').next() == Some(kind))
            .flat_map(|(_, targets)| targets)
    }

    /// Returns `text`, which parses to `query`, with its tables and functions named in full. The
    /// result is for display.
    pub fn qualify(&self, text: &str, query: &mut Query) -> String {
        let mut replacements = Vec::new();

        // The text may qualify a column with the old name of a renamed table. That name then has to
        // stay, as an alias.
        let qualifies_columns = |name: &Name| {
            let text = text.to_lowercase().replace(['`', '"'], "");
            text.contains(&format!("{}.", name.base().to_lowercase()))
        };
        each_relation(query, &mut |relation, takes_alias| {
            let Ok(name) = Name::try_from(relation) else {
                return;
            };
            let Some([target, ..]) = self.get("table", &name).or(self.get("function", &name))
            else {
                return;
            };
            let mut full = target.name.to_string();
            if takes_alias
                && !same_name(name.base(), target.name.base())
                && qualifies_columns(&name)
            {
                full += &format!(" AS {}", Name::new([name.base()]));
            }
            replacements.push((relation.span(), full));
        });
        replace_spans(text, replacements)
    }
}
