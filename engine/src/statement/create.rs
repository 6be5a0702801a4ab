//! What every `CREATE` of something in a schema has in common.

use datafusion::logical_expr::LogicalPlan;
use tarn_catalog::{Draft, Id, Kind, Object};
use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::Creation;

use super::dependants::{Proposal, ProposedRows, check_dependants};
use crate::resolve::Resolver;
use crate::warehouse::{Change, TEMPORARY, already_exists, full_name, save, titled};

/// The place of a new object, and what is there now.
pub struct Slot {
    kind: Kind,
    pub parent: Id,
    pub name: Name,
    pub old: Option<Object>,
    creation: Creation,
}

/// What [`Slot::claim`] finds.
#[expect(clippy::large_enum_variant, reason = "it is taken apart at once")]
pub enum Claim {
    Place(Slot),
    /// `IF NOT EXISTS` leaves nothing to do, and this is the statement's outcome.
    Exists(Outcome),
}

impl Slot {
    /// Finds the place, and checks that the user may put an object there.
    pub fn claim(names: &Resolver, kind: Kind, name: &Name, creation: Creation) -> Result<Claim> {
        let parent = names.parent(kind, name, creation.temporary)?;
        let old = names.context.find(parent, kind, name.base())?;
        names
            .rights()
            .require_place(kind, parent, old.as_ref().filter(|_| creation.replace))
            .map_err(|error| error.at(name.position))?;
        match &old {
            Some(old) if creation.if_absent => {
                return Ok(Claim::Exists(Outcome::Done(format!(
                    "{} exists already",
                    titled(old)
                ))));
            }
            Some(old) if !creation.replace || old.kind != kind => {
                return Err(already_exists(old).at(name.position));
            }
            Some(old) if old.part_of.is_some() => {
                return Err(name.error(format!(
                    "{} belongs to a materialization or a stream, and is read-only",
                    titled(old)
                )));
            }
            _ => {}
        }
        let name = if creation.temporary {
            name.clone()
        } else {
            names.qualified(kind, name)?
        };
        Ok(Claim::Place(Self {
            kind,
            parent,
            name,
            old,
            creation,
        }))
    }

    /// Checks that a definition may take the place: that it refers to nothing that it must not, and
    /// that whatever depends on the old one still works. `rows` is what a table will hold.
    pub async fn check(
        &self,
        names: &Resolver<'_>,
        comment: Option<String>,
        definition: String,
        uses: Vec<Id>,
        rows: Option<LogicalPlan>,
    ) -> Result<Change> {
        let context = names.context;
        if let Some(temporary) = uses
            .iter()
            .find(|&&id| id < TEMPORARY && self.parent != TEMPORARY)
            .map(|&id| context.get(id))
            .transpose()?
            .flatten()
        {
            return Err(self
                .name
                .error(format!(
                    "{} {} is stored, so it cannot refer to the TEMP {}",
                    self.kind,
                    self.name,
                    titled(&temporary)
                ))
                .with_help([match self.kind {
                    Kind::View => format!(
                        "store {} too, or write CREATE TEMP VIEW",
                        full_name(&temporary)
                    ),
                    _ => format!("store {} too", full_name(&temporary)),
                }]));
        }
        let draft = Draft {
            dependencies: context.links(uses.clone())?,
            ..context.draft(
                self.parent,
                self.kind,
                self.name.base(),
                comment,
                definition,
            )
        };
        let Some(old) = &self.old else {
            return Ok(Change {
                draft,
                old: None,
                checked: Vec::new(),
            });
        };

        if context
            .dependants(old)?
            .iter()
            .chain([old])
            .any(|object| uses.contains(&object.id))
        {
            return Err(self.name.error(format!(
                "{} would depend on itself, which is a cycle",
                titled(old)
            )));
        }
        let proposal = Proposal {
            object: Object {
                definition: draft.definition.clone(),
                ..old.clone()
            },
            rows: rows
                .as_ref()
                .map_or(ProposedRows::Defined, ProposedRows::Like),
            verb: "replaced",
        };
        let checked = check_dependants(names, old, proposal)
            .await
            .map_err(|error| error.at(self.name.position))?;
        Ok(Change {
            draft,
            old: Some(old.clone()),
            checked,
        })
    }

    /// Saves the checked change. `detail` ends the status line.
    pub fn fill(self, names: &Resolver, change: &Change, detail: &str) -> Result<Outcome> {
        let verb = if self.old.is_some() {
            "replaced"
        } else {
            "created"
        };
        match save(names.context, change) {
            Ok(()) => Ok(Outcome::Done(format!(
                "{verb} {} {}{detail}",
                self.kind, self.name
            ))),
            // Another process got there after the first look.
            Err(_)
                if self.creation.if_absent
                    && let Some(existing) =
                        names
                            .context
                            .find(self.parent, self.kind, self.name.base())? =>
            {
                Ok(Outcome::Done(format!(
                    "{} exists already",
                    titled(&existing)
                )))
            }
            Err(error) => Err(error.at(self.name.position)),
        }
    }
}
