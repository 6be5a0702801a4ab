//! Flows: named documents that a client, such as the Designer, stores for a user. Only that user
//! can see them.

use tarn_catalog::Kind;
use tarn_common::{Error, ErrorKind, Result};

use crate::warehouse::{Connection, Context};

const MAX_FLOWS: usize = 1000;
const MAX_NAME_CHARACTERS: usize = 200;
const MAX_BYTES: usize = 1 << 20;

fn missing(name: &str) -> Error {
    Error::of_kind(ErrorKind::Missing, format!("there is no flow '{name}'"))
}

/// The names of the user's flows.
pub fn list(session: &Connection) -> Result<Vec<String>> {
    Ok(Context::new(session.clone())
        .list(session.user_id, Kind::Flow)?
        .iter()
        .map(|flow| flow.name().into())
        .collect())
}

/// The text of one of the user's flows.
pub fn read(session: &Connection, name: &str) -> Result<String> {
    Ok(Context::new(session.clone())
        .find(session.user_id, Kind::Flow, name)?
        .ok_or_else(|| missing(name))?
        .definition)
}

/// Adds or replaces a flow, or removes it if `text` is `None`.
pub fn save(session: &Connection, name: &str, text: Option<&str>) -> Result<()> {
    if !(1..=MAX_NAME_CHARACTERS).contains(&name.chars().count())
        || text.is_some_and(|text| text.len() > MAX_BYTES)
    {
        return Err(Error::new(format!(
            "a flow is limited to a name of {MAX_NAME_CHARACTERS} characters and {} MiB of text",
            MAX_BYTES >> 20
        )));
    }

    let context = Context::new(session.clone());
    let draft =
        text.map(|text| context.draft(session.user_id, Kind::Flow, name, None, text.into()));
    context.commit(|objects| {
        let existing = objects.find(session.user_id, Kind::Flow, name)?;
        match (existing, &draft) {
            (Some(old), Some(draft)) => Ok(objects.replace(&old, draft)?),
            (Some(old), None) => Ok(objects.remove(&old)?),
            (None, Some(_)) if objects.list(session.user_id, Kind::Flow)?.len() >= MAX_FLOWS => {
                Err(Error::new(format!("a user is limited to {MAX_FLOWS} flows")).into())
            }
            (None, Some(draft)) => Ok(objects.create(draft).map(drop)?),
            (None, None) => Err(missing(name).into()),
        }
    })
}
