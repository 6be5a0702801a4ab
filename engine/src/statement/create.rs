//! The steps that `CREATE` statements share: claim the name, check the definition, and save it.

use datafusion::logical_expr::LogicalPlan;
use tarn_catalog::{Draft, Id, Kind, Object};
use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::CreateOptions;

use super::dependants::{Proposal, ProposedRows, check_dependants};
use crate::resolve::Resolver;
use crate::warehouse::{Change, TEMPORARY, already_exists, full_name, kind_and_name, save};

/// The name that a new object is to have, and the object that has it so far.
pub struct NameSlot {
    kind: Kind,
    pub parent: Id,
    pub name: Name,
    /// The object that is being replaced.
    pub old: Option<Object>,
    creation: CreateOptions,
}

/// What [`NameSlot::claim`] finds.
pub enum Claim {
    /// The object may be created, or replaced.
    Granted(NameSlot),
    /// `IF NOT EXISTS` leaves nothing to do, and this is the statement's outcome.
    Exists(Outcome),
}

impl NameSlot {
    /// Resolves the name, and checks that the user may create or replace an object under it.
    pub fn claim(
        names: &Resolver,
        kind: Kind,
        name: &Name,
        creation: CreateOptions,
    ) -> Result<Claim> {
        let parent = names.parent(kind, name, creation.temporary)?;
        let old = names.context.find(parent, kind, name.base())?;
        names
            .rights()
            .require_create(kind, parent, old.as_ref().filter(|_| creation.replace))
            .map_err(|error| error.at(name.position))?;
        match &old {
            Some(old) if creation.if_absent => {
                return Ok(Claim::Exists(Outcome::Done(format!(
                    "{} exists already",
                    kind_and_name(old)
                ))));
            }
            Some(old) if !creation.replace || old.kind != kind => {
                return Err(already_exists(old).at(name.position));
            }
            Some(old) if old.part_of.is_some() => {
                return Err(name.error(format!(
                    "{} belongs to a materialization or a stream, and is read-only",
                    kind_and_name(old)
                )));
            }
            _ => {}
        }
        let name = if creation.temporary {
            name.clone()
        } else {
            names.qualified(kind, name)?
        };
        Ok(Claim::Granted(Self {
            kind,
            parent,
            name,
            old,
            creation,
        }))
    }

    /// Checks that a definition may be saved: it refers to nothing that it must not, and whatever
    /// depends on the old object still works. `uses` are the objects that it refers to. For a
    /// table, `rows` has the columns that the table will have.
    pub async fn check(
        &self,
        names: &Resolver<'_>,
        comment: Option<String>,
        definition: String,
        uses: Vec<Id>,
        rows: Option<LogicalPlan>,
    ) -> Result<Change> {
        let context = names.context;

        // A permanent object cannot refer to a TEMP one, whose id is below `TEMPORARY`.
        if self.parent != TEMPORARY
            && let Some(&id) = uses.iter().find(|&&id| id < TEMPORARY)
            && let Some(temporary) = context.get(id)?
        {
            let message = format!(
                "{} {} is stored, so it cannot refer to the TEMP {}",
                self.kind,
                self.name,
                kind_and_name(&temporary)
            );
            let help = match self.kind {
                Kind::View => format!(
                    "store {} too, or write CREATE TEMP VIEW",
                    full_name(&temporary)
                ),
                _ => format!("store {} too", full_name(&temporary)),
            };
            return Err(self.name.error(message).with_help([help]));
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

        // A replacement must not refer to the old object, or to anything that depends on it.
        if context
            .dependants(old)?
            .iter()
            .chain([old])
            .any(|object| uses.contains(&object.id))
        {
            return Err(self.name.error(format!(
                "{} would depend on itself, which is a cycle",
                kind_and_name(old)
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
            // A concurrent statement created the object after the name was claimed.
            Err(_)
                if self.creation.if_absent
                    && let Some(existing) =
                        names
                            .context
                            .find(self.parent, self.kind, self.name.base())? =>
            {
                Ok(Outcome::Done(format!(
                    "{} exists already",
                    kind_and_name(&existing)
                )))
            }
            Err(error) => Err(error.at(self.name.position)),
        }
    }
}
