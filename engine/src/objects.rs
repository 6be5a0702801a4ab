//! The warehouse's objects and the session's `TEMP` ones, behind one set of operations.

use std::collections::HashSet;

use tarn_catalog::{Draft, Id, Kind, Link, Object, Objects};
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Result, same_name};
use tarn_feature_sql::Materialization;

use crate::context::Context;
use crate::folders::managed_folder;
use crate::guards;
use crate::stored::{Storage, Table, definition, titled};

/// The parent of `TEMP` objects. Their ids count down from it.
pub const TEMPORARY: Id = -1;

/// A session's `TEMP` objects, each with what it depends on.
#[derive(Default)]
pub struct Temporary {
    objects: Vec<(Object, Vec<Id>)>,
    created: Id,
}

impl Temporary {
    /// Gives objects the definitions that `respelled` returns, which mean the same.
    pub fn respell(&mut self, respelled: impl Fn(&Object) -> Option<String>) {
        for (object, _) in &mut self.objects {
            if let Some(definition) = respelled(object) {
                object.definition = definition;
            }
        }
    }
}

pub fn catalog_error(error: tarn_catalog::Error) -> Error {
    match error {
        tarn_catalog::Error::Exists(object) => already_exists(&object),
        tarn_catalog::Error::Conflict => Error::of_kind(ErrorKind::Conflict, error.to_string()),
        _ => Error::of_kind(ErrorKind::Storage, error.to_string()),
    }
}

pub fn already_exists(object: &Object) -> Error {
    Error::new(format!("{} already exists", titled(object)))
}

pub fn conflict() -> Error {
    catalog_error(tarn_catalog::Error::Conflict)
}

/// An error inside a transaction: the catalog's, or the statement's.
pub struct Abort(Error);

impl From<tarn_catalog::Error> for Abort {
    fn from(error: tarn_catalog::Error) -> Self {
        Self(catalog_error(error))
    }
}

impl From<Error> for Abort {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Abort> for Error {
    fn from(Abort(error): Abort) -> Self {
        error
    }
}

/// An object to create, or to put in the place of `old`.
pub struct Change {
    pub draft: Draft,
    pub old: Option<Object>,
    /// The dependants of `old` that have been checked against the draft. Any other is a conflict.
    pub checked: Vec<Object>,
}

impl Change {
    pub fn apply(&self, objects: &Objects) -> Result<(), Abort> {
        let Some(old) = &self.old else { return Ok(objects.create(&self.draft).map(drop)?) };
        check_no_other_dependants(objects, old, &self.checked)?;
        Ok(objects.replace(old, &self.draft)?)
    }
}

/// It is a conflict if `object` has a dependant that has not been `checked` against a change to it.
pub fn check_no_other_dependants(objects: &Objects, object: &Object, checked: &[Object]) -> Result<(), Abort> {
    let is_checked = |now: &Object| {
        checked.iter().any(|then| then.id == now.id && (then.revision == now.revision || !depends_by_name(now)))
    };
    if objects.dependants(object.id)?.iter().all(is_checked) { Ok(()) } else { Err(conflict().into()) }
}

/// Whether a new revision of `object` may ask something else of what it depends on. A refresh does not.
fn depends_by_name(object: &Object) -> bool {
    matches!(object.kind, Kind::View | Kind::Feature)
}

impl Context {
    pub fn read<T>(&self, work: impl FnOnce(&Objects) -> Result<T, tarn_catalog::Error>) -> Result<T> {
        self.warehouse().catalog.read(work).map_err(catalog_error)
    }

    /// Makes the statement's changes visible and durable, all or none.
    pub fn commit<T>(&self, work: impl FnOnce(&Objects) -> Result<T, Abort>) -> Result<T> {
        self.folders.commit(work)
    }

    /// For a transaction that creates a dependant: it is a conflict if the columns of a table that the statement
    /// has planned against may have changed since. `guards` has the other half.
    pub fn check_tables_unchanged(&self, objects: &Objects) -> Result<(), Abort> {
        let is_alterable = |object: &&Object| object.kind == Kind::Table && object.id > 0 && object.part_of.is_none();
        let tables: Vec<_> = locked(&self.objects).values().filter(is_alterable).map(Link::from).collect();
        for table in tables {
            let is_unchanged = objects.get(table.id)?.is_some_and(|now| now.revision == table.revision);
            if !is_unchanged || guards::is_being_redefined(self.warehouse(), table.id) {
                return Err(conflict().into());
            }
        }
        Ok(())
    }

    /// An object as this statement first saw it. A materialization and its tables are seen together,
    /// so that they are of one run.
    pub fn pinned(&self, object: Object) -> Object {
        let is_new = !locked(&self.objects).contains_key(&object.id);
        let whole = object.part_of.or((object.kind == Kind::Materialization).then_some(object.id)).filter(|_| is_new);
        let family = whole.map(|whole| {
            self.read(|objects| Ok([objects.parts(whole)?, Vec::from_iter(objects.get(whole)?)].concat()))
        });
        let mut pinned = locked(&self.objects);
        for member in family.into_iter().flatten().flatten() {
            pinned.entry(member.id).or_insert(member);
        }
        pinned.entry(object.id).or_insert(object).clone()
    }

    fn temporary(&self, matches: impl Fn(&Object) -> bool) -> Vec<Object> {
        self.session
            .local()
            .temporary
            .objects
            .iter()
            .map(|(object, _)| object)
            .filter(|object| matches(object))
            .cloned()
            .collect()
    }

    pub fn get(&self, id: Id) -> Result<Option<Object>> {
        if let Some(object) = locked(&self.objects).get(&id) {
            return Ok(Some(object.clone()));
        }
        let found = if id < TEMPORARY {
            self.temporary(|object| object.id == id).pop()
        } else {
            self.read(|objects| objects.get(id))?
        };
        Ok(found.map(|object| self.pinned(object)))
    }

    pub fn find(&self, parent: Id, kind: Kind, name: &str) -> Result<Option<Object>> {
        let found = match parent {
            TEMPORARY => self
                .temporary(|object| object.kind.namespace() == kind.namespace() && same_name(object.name(), name))
                .pop(),
            _ => self.read(|objects| objects.find(parent, kind, name))?,
        };
        Ok(found.map(|object| self.pinned(object)))
    }

    /// The objects in `parent` of the namespace of `kind`, by name.
    pub fn list(&self, parent: Id, kind: Kind) -> Result<Vec<Object>> {
        let mut found = match parent {
            TEMPORARY => self.temporary(|object| object.kind.namespace() == kind.namespace()),
            _ => self.read(|objects| objects.list(parent, kind))?,
        };
        found.sort_by_cached_key(|object| object.name().to_lowercase());
        Ok(found.into_iter().map(|object| self.pinned(object)).collect())
    }

    /// Everything that cannot exist without `object`, this session's `TEMP` objects included.
    pub fn dependants(&self, object: &Object) -> Result<Vec<Object>> {
        let lasting =
            if object.parent == TEMPORARY { Vec::new() } else { self.read(|objects| objects.dependants(object.id))? };
        Ok(self.with_temporary_dependants(object, lasting))
    }

    pub fn with_temporary_dependants(&self, object: &Object, mut dependants: Vec<Object>) -> Vec<Object> {
        let mut reached: HashSet<Id> = dependants.iter().chain([object]).map(|object| object.id).collect();
        let local = self.session.local();
        while let Some((next, _)) = local
            .temporary
            .objects
            .iter()
            .find(|(own, uses)| !reached.contains(&own.id) && uses.iter().any(|id| reached.contains(id)))
        {
            reached.insert(next.id);
            dependants.push(next.clone());
        }
        dependants
    }

    /// A draft of an object that the caller owns.
    pub fn draft(&self, parent: Id, kind: Kind, name: &str, comment: Option<String>, definition: String) -> Draft {
        Draft { owner: self.session.user.to_string(), comment, definition, ..Draft::new(parent, kind, name) }
    }

    /// Links to objects, at the revisions that this statement read.
    pub fn links(&self, ids: impl IntoIterator<Item = Id>) -> Result<Vec<Link>> {
        ids.into_iter().map(|id| self.get(id)?.map(|object| Link::from(&object)).ok_or_else(conflict)).collect()
    }

    pub fn save(&self, change: &Change) -> Result<()> {
        if change.draft.parent != TEMPORARY {
            return self.commit(|objects| {
                if !change.draft.dependencies.is_empty() {
                    self.check_tables_unchanged(objects)?;
                }
                // A managed table that gives its name to other files can be brought back, as after a DROP.
                if let Some(old) =
                    change.old.as_ref().filter(|old| managed_folder(self.warehouse(), &old.definition).is_some())
                {
                    objects.keep_dropped(old, self.now.timestamp_micros())?;
                }
                change.apply(objects)
            });
        }
        let Draft { parent, kind, name, owner, comment, definition, part_of, dependencies } = change.draft.clone();
        let temporary = &mut self.session.local().temporary;
        temporary.created += 1;
        let id = change.old.as_ref().map_or(TEMPORARY - temporary.created, |old| old.id);
        temporary.objects.retain(|(object, _)| object.kind != kind || !same_name(object.name(), &name));
        let object = Object {
            id,
            revision: temporary.created,
            parent,
            kind,
            path: vec![name],
            owner,
            comment,
            definition,
            part_of,
        };
        temporary.objects.push((object, dependencies.iter().map(|link| link.id).collect()));
        Ok(())
    }

    /// Forgets the `TEMP` objects among `dropped`, and deletes the locks and the online values of the others.
    /// The catalog no longer names those, so a failure to delete them costs only space.
    pub fn clean_up(&self, dropped: &[Object]) {
        self.session.local().temporary.objects.retain(|(object, _)| dropped.iter().all(|other| other.id != object.id));
        self.session.local().uploads.retain(|id, _| dropped.iter().all(|other| other.id != *id));
        let warehouse = self.warehouse();
        let unlock = |uid: &str| {
            let _ = std::fs::remove_dir_all(warehouse.lock_file(uid, "runs"));
            ["lock", "json"].map(|extension| std::fs::remove_file(warehouse.lock_file(uid, extension)).is_ok())
        };
        for object in dropped {
            match object.kind {
                Kind::Table => drop(std::fs::remove_file(guards::lock_path(warehouse, object.id))),
                Kind::Stream if let Ok(Table { storage: Storage::Stream(stream), .. }) = definition(object) => {
                    unlock(&stream.uid);
                }
                Kind::Materialization if let Ok(Materialization { uid, store, .. }) = definition(object) => {
                    // Its store may have been dropped with it.
                    let own = dropped
                        .iter()
                        .find(|other| other.kind == Kind::OnlineStore && Some(other.name()) == store.as_deref());
                    let store =
                        own.map_or_else(|| self.online_store(store.as_deref()), |own| warehouse.stores.open(own));
                    let _ = store.map(|store| store.remove(&uid, &|_| true));
                    unlock(&uid);
                }
                _ => {}
            }
        }
    }
}
