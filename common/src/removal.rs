//! The rules of `DROP`, which are the same for every kind of object and wherever objects are kept.

use std::fmt;

use crate::wording::{counted, listed};
use crate::{Error, ErrorKind, Name, Result, did_you_mean};

/// An object's kind and name, as a message shows them.
#[derive(Debug, Clone)]
pub struct ObjectRef {
    /// Its keyword in lower case, such as "table".
    pub kind: &'static str,
    /// Its full name.
    pub name: Name,
    /// Whether the user may not know of it, so that its name is not to be shown.
    pub is_hidden: bool,
}

impl ObjectRef {
    /// An object that the user may know of.
    pub fn new(kind: &'static str, name: Name) -> Self {
        Self {
            kind,
            name,
            is_hidden: false,
        }
    }

    /// The error that this object does not exist. `others` are the existing names, from which it
    /// suggests one in case of a misspelling.
    pub fn missing<S: AsRef<str>>(&self, others: impl IntoIterator<Item = S>) -> Error {
        Error::of_kind(ErrorKind::Missing, format!("{self} does not exist"))
            .with_help(did_you_mean(self.name.base(), others))
            .at(self.name.position)
    }

    fn is(&self, other: &Self) -> bool {
        self.kind == other.kind && self.name == other.name
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_hidden {
            write!(f, "another user's {}", self.kind)
        } else {
            write!(f, "{} {}", self.kind, self.name)
        }
    }
}

/// An object that a `DROP` names.
#[derive(Debug)]
pub struct DropTarget {
    /// The object. Its name carries the position at which the statement names it.
    pub object: ObjectRef,
    /// Everything that depends on the object, directly or not. What is only a part of another
    /// object is left out.
    pub dependants: Vec<ObjectRef>,
}

/// Refuses a `DROP` that would take a dependant with it, unless it has `CASCADE` or names the
/// dependant too. Returns the status line for when it is done.
pub fn check_drop(targets: &[DropTarget], cascade: bool) -> Result<String> {
    // Start with the objects that the statement names, each once.
    let mut dropped: Vec<&ObjectRef> = Vec::new();
    for target in targets {
        if !dropped.iter().any(|other| other.is(&target.object)) {
            dropped.push(&target.object);
        }
    }
    let named = dropped.len();

    // Add their other dependants, which only CASCADE allows.
    for DropTarget { object, dependants } in targets {
        let unnamed: Vec<&ObjectRef> = dependants
            .iter()
            .filter(|dependant| !dropped.iter().any(|other| other.is(dependant)))
            .collect();
        if !unnamed.is_empty() && !cascade {
            let blocking = listed(&unnamed);
            let error = object.name.error(format!(
                "{object} cannot be dropped, because these depend on it: {blocking}"
            ));
            return Err(error.with_help(["CASCADE drops them too"]));
        }
        dropped.extend(unnamed);
    }

    // The status line lists the named objects, and counts the rest.
    let what = dropped[..named]
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(", ");
    Ok(match dropped.len() - named {
        _ if named == 0 => "nothing to drop".into(),
        0 => format!("dropped {what}"),
        others => format!("dropped {what} and {}", counted(others as u64, "dependant")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feature(name: &str) -> ObjectRef {
        ObjectRef::new("feature", Name::new([name]))
    }

    fn target(name: &str, dependants: &[&str]) -> DropTarget {
        DropTarget {
            object: feature(name),
            dependants: dependants.iter().map(|name| feature(name)).collect(),
        }
    }

    #[test]
    fn a_dependant_that_is_named_too_does_not_block() {
        let targets = [target("a", &["b"]), target("B", &[]), target("a", &["b"])];
        assert_eq!(
            check_drop(&targets, false).unwrap(),
            "dropped feature a, feature B"
        );
    }

    #[test]
    fn cascade_counts_a_shared_dependant_once() {
        let targets = [target("a", &["c"]), target("b", &["c"])];
        assert_eq!(
            check_drop(&targets, true).unwrap(),
            "dropped feature a, feature b and 1 dependant"
        );
    }

    #[test]
    fn a_hidden_dependant_blocks_without_its_name() {
        let dependants = vec![ObjectRef {
            is_hidden: true,
            ..feature("secret")
        }];
        let error = check_drop(
            &[DropTarget {
                object: feature("a"),
                dependants,
            }],
            false,
        )
        .unwrap_err();
        assert_eq!(
            error.message(),
            "feature a cannot be dropped, because these depend on it: another user's feature"
        );
    }
}
