//! The warehouse's objects and the session's `TEMP` ones, behind one set of operations.

use std::collections::HashSet;

use tarn_catalog::{Draft, Id, Kind, Link, Object, Objects};
use tarn_feature_sql::Materialization;
use tarn_udtf::compute::locked;
use tarn_udtf::{Error, ErrorKind, Result, same_name};

use crate::context::Context;
use crate::models::Model;
use crate::stored::{Storage, Table, definition, titled};

/// The parent of `TEMP` objects. Their ids count down from it.
pub const TEMPORARY: Id = -1;

/// A session's `TEMP` objects, each with what it depends on.
#[derive(Default)]
pub struct Temporary {
    objects: Vec<(Object, Vec<Id>)>,
    created: Id,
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
        let is_checked = |now: &Object| {
            self.checked
                .iter()
                .any(|then| then.id == now.id && (then.revision == now.revision || !depends_by_name(now)))
        };
        if !objects.dependants(old.id)?.iter().all(is_checked) {
            return Err(conflict().into());
        }
        Ok(objects.replace(old, &self.draft)?)
    }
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
        let result = self.warehouse().catalog.write(work).map_err(|Abort(error)| error);
        // After a failure of the disk, the commit may have got through all the same.
        if result.as_ref().map_or_else(|error| error.kind() == ErrorKind::Storage, |_| true) {
            self.keep_folders();
        }
        result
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
            self.commit(|objects| change.apply(objects))?;
            // A model keeps its earlier versions.
            change.old.iter().filter(|old| old.kind == Kind::Table).for_each(|old| self.discard_data(old, &[]));
            return Ok(());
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

    /// Forgets the `TEMP` objects among `dropped`, and deletes what the others stored.
    pub fn clean_up(&self, dropped: &[Object]) {
        self.session.local().temporary.objects.retain(|(object, _)| dropped.iter().all(|other| other.id != object.id));
        self.session.local().uploads.retain(|id, _| dropped.iter().all(|other| other.id != *id));
        dropped.iter().for_each(|object| self.discard_data(object, dropped));
    }

    /// The catalog no longer names this data, so a failure to delete it costs only space.
    fn discard_data(&self, object: &Object, dropped: &[Object]) {
        let unlock = |uid: &str| {
            ["lock", "json"].map(|extension| std::fs::remove_file(self.warehouse().lock_file(uid, extension)).is_ok())
        };
        match object.kind {
            Kind::Table
                if let Ok(Table { storage: Storage::Managed { folder } | Storage::Offline { folder, .. }, .. }) =
                    definition(object) =>
            {
                self.discard_folder(self.table_folder(&folder));
            }
            Kind::Stream if let Ok(Table { storage: Storage::Stream(stream), .. }) = definition(object) => {
                self.discard_folder(self.table_folder(&stream.folder));
                unlock(&stream.uid);
            }
            Kind::Model if let Ok(model) = definition::<Model>(object) => {
                model
                    .folders()
                    .for_each(|folder| self.discard_folder(tarn_tables::Location::Local(self.model_folder(folder))));
            }
            Kind::Materialization if let Ok(Materialization { uid, store, .. }) = definition(object) => {
                // Its store may have been dropped with it.
                let own = dropped
                    .iter()
                    .find(|other| other.kind == Kind::OnlineStore && Some(other.name()) == store.as_deref());
                let store =
                    own.map_or_else(|| self.online_store(store.as_deref()), |own| self.warehouse().stores.open(own));
                let _ = store.map(|store| store.remove(&uid, &|_| true));
                unlock(&uid);
            }
            _ => {}
        }
    }
}
