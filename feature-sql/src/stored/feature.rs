//! A feature as it is stored. The JSON of these types is part of the warehouse format.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::sql::sqlparser::ast::{self, Query, Spanned};
use serde::{Deserialize, Serialize};
use tarn_common::{Name, Position, Result};
use tarn_dialect::planner::{Bindings, Target};
use tarn_dialect::syntax::{each_expr, normalized, parse, parse_expr, replace_spans, select_all};

use super::window::WindowSpec;
use crate::aggregates::Aggregate;

/// A named definition.
#[derive(Debug, Clone)]
pub struct Feature {
    /// Its full name, which for a `TEMP` feature has one part.
    pub name: Name,
    /// Its creator's description.
    pub comment: Option<String>,
    /// What it computes.
    pub definition: Definition,
}

impl Feature {
    /// Whether it belongs to one session.
    pub fn is_temporary(&self) -> bool {
        self.name.parts.len() == 1
    }

    /// The name of its column inside plans, where no user's column has it.
    pub(crate) fn column(&self) -> String {
        column_of(&self.name)
    }

    /// The feature's aggregate and window, unless it is a request or a derived feature.
    pub(crate) fn windowed(&self) -> Option<&Windowed> {
        if let DefinitionKind::Windowed(windowed) = &self.definition.0 {
            Some(windowed)
        } else {
            None
        }
    }
}

/// The [`Feature::column`] of the feature that has this full name.
pub fn column_of(feature: &Name) -> String {
    format!("#{}", feature.key())
}

/// What a feature computes. It displays as the SQL after `AS`, with every name in full.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Definition(pub(crate) DefinitionKind);

/// The three ways in which a feature gets its value.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DefinitionKind {
    Windowed(Box<Windowed>),
    /// A value that the caller passes in a column of the input.
    Request {
        column: String,
        data_type: String,
    },
    /// An expression over other features. `inputs` has the full name of each of them, by the key of
    /// the name as it was written.
    Derived {
        expression: String,
        inputs: BTreeMap<String, Name>,
    },
}

/// An aggregate over a window of a source. Expressions are kept as they were written.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Windowed {
    pub aggregate: Aggregate,
    /// `None` is `*`.
    pub input: Option<String>,
    pub window: WindowSpec,
    pub source: Source,
}

/// Everything from `FROM` on. Columns are paths, since they may be nested.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Source {
    pub relation: String,
    pub bindings: Bindings,
    pub filter: Option<String>,
    pub entity: Vec<Name>,
    pub time: Name,
    pub then_by: Option<Name>,
}

impl Source {
    /// `SELECT * FROM` the relation.
    pub fn query(&self) -> Result<Box<Query>> {
        parse(&self.relation, |parser| {
            Ok(select_all(parser.sql().parse_table_factor()?)?)
        })
    }

    /// The relation, with its tables named in full.
    pub fn qualified(&self) -> String {
        self.query().map_or_else(
            |_| self.relation.clone(),
            |mut query| self.bindings.qualify(&self.relation, &mut query),
        )
    }

    /// A key that is equal for all sources that read the same rows, before their filters.
    pub fn relation_key(&self) -> String {
        // A name alone could have passed to another table since a TEMP feature was bound to it.
        let mut targets: Vec<_> = self
            .bindings
            .targets()
            .map(|target| (target.id, target.name.key()))
            .collect();
        targets.sort();
        targets.dedup();
        format!(
            "{} {targets:?} {:?} {:?}",
            normalized(&self.qualified()),
            self.bindings.directory,
            self.bindings.columns
        )
    }
}

impl Definition {
    /// The tables, views, functions and features that its source refers to.
    pub fn sources(&self) -> Vec<&Target> {
        if let DefinitionKind::Windowed(windowed) = &self.0 {
            windowed.source.bindings.targets().collect()
        } else {
            Vec::new()
        }
    }

    /// What the names in its source stand for, if it has one.
    pub fn bindings_mut(&mut self) -> Option<&mut Bindings> {
        if let DefinitionKind::Windowed(windowed) = &mut self.0 {
            Some(&mut windowed.source.bindings)
        } else {
            None
        }
    }

    /// Whether its source names a path.
    pub fn reads_files(&self) -> bool {
        match &self.0 {
            DefinitionKind::Windowed(windowed) => windowed.source.bindings.reads_files,
            _ => false,
        }
    }

    /// The features that it is derived from, by full name.
    pub fn inputs(&self) -> Vec<&Name> {
        if let DefinitionKind::Derived { inputs, .. } = &self.0 {
            inputs.values().collect()
        } else {
            Vec::new()
        }
    }

    /// Whether the two differ at most in spacing, letter case and the way of naming an object.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        let key = |definition: &Self| match &definition.0 {
            DefinitionKind::Windowed(windowed) => (
                normalized(&definition.to_string()),
                windowed.source.relation_key(),
            ),
            _ => (normalized(&definition.to_string()), String::new()),
        };
        key(self) == key(other)
    }

    /// The SQL of the definition up to `FROM`.
    pub(crate) fn head(&self) -> String {
        match &self.0 {
            DefinitionKind::Windowed(windowed) => {
                let input = windowed.input.as_deref().unwrap_or("*");
                let aggregate = windowed.aggregate;
                if aggregate == Aggregate::LATEST && windowed.window == WindowSpec::default() {
                    format!("LATEST({input})")
                } else {
                    format!("{} OVER {}", aggregate.applied_to(input), windowed.window)
                }
            }
            DefinitionKind::Request { column, data_type } => {
                format!("REQUEST ({} {data_type})", Name::new([column]))
            }
            DefinitionKind::Derived { expression, inputs } => {
                // Keep the expression as it was written, but spell each input's name in full.
                let mut replacements = Vec::new();
                if let Ok(mut expr) = parse_expr(expression) {
                    references(&mut expr, |name, expr| {
                        if let Some(full_name) = inputs.get(&name.key()) {
                            replacements.push((expr.span(), full_name.to_string()));
                        }
                    });
                }
                replace_spans(expression, replacements)
            }
        }
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.head())?;
        let DefinitionKind::Windowed(windowed) = &self.0 else {
            return Ok(());
        };
        let source = &windowed.source;
        write!(f, " FROM {}", source.qualified())?;
        if let Some(filter) = &source.filter {
            write!(f, " WHERE {filter}")?;
        }
        write!(
            f,
            " ENTITY ({}) TIMESERIES {}",
            comma_separated(&source.entity),
            source.time
        )?;
        if let Some(column) = &source.then_by {
            write!(f, " THEN BY {column}")?;
        }
        Ok(())
    }
}

/// Names, with commas between them.
pub fn comma_separated<T: ToString>(names: impl IntoIterator<Item = T>) -> String {
    names
        .into_iter()
        .map(|name| name.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

/// Calls `found` with each identifier in `expr`, all of which name features.
pub fn references(expr: &mut ast::Expr, mut found: impl FnMut(Name, &mut ast::Expr)) {
    each_expr(expr, &mut |expr| {
        let parts = match &*expr {
            ast::Expr::Identifier(ident) => std::slice::from_ref(ident),
            ast::Expr::CompoundIdentifier(parts) => parts,
            _ => return,
        };
        found(
            Name {
                position: Position::of(expr.span()),
                ..Name::new(parts.iter().map(|part| &part.value))
            },
            expr,
        );
    });
}

/// Windowed features, each paired with its definition.
///
/// The features of one offline table or one online set share their source and entity, so code that
/// works on such a list takes those from its first feature.
pub type WindowedFeatures<'a> = [(&'a Feature, &'a Windowed)];

/// The windowed features among `features`, each paired with its definition.
pub fn windowed_features(features: &[Feature]) -> Vec<(&Feature, &Windowed)> {
    features
        .iter()
        .filter_map(|feature| Some((feature, feature.windowed()?)))
        .collect()
}
