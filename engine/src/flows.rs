//! Documents that a user keeps for a client, such as the Designer's flows. They are that user's alone.

use tarn_catalog::Kind;
use tarn_common::{Error, ErrorKind, Result};

use crate::Session;
use crate::context::Context;

const MAX_FLOWS: usize = 1000;
const MAX_NAME_CHARACTERS: usize = 200;
const MAX_BYTES: usize = 1 << 20;

fn missing(name: &str) -> Error {
    Error::of_kind(ErrorKind::Missing, format!("there is no flow '{name}'"))
}

impl Session {
    /// The names of the user's flows. Like the other calls about flows, it blocks.
    pub fn flows(&self) -> Result<Vec<String>> {
        Ok(Context::new(self.clone()).list(self.user_id, Kind::Flow)?.iter().map(|flow| flow.name().into()).collect())
    }

    /// The text of a flow.
    pub fn flow(&self, name: &str) -> Result<String> {
        Ok(Context::new(self.clone()).find(self.user_id, Kind::Flow, name)?.ok_or_else(|| missing(name))?.definition)
    }

    /// Adds or replaces a flow, or with `None` removes it.
    pub fn save_flow(&self, name: &str, text: Option<&str>) -> Result<()> {
        if !(1..=MAX_NAME_CHARACTERS).contains(&name.chars().count()) || text.is_some_and(|text| text.len() > MAX_BYTES)
        {
            return Err(Error::new(format!(
                "a flow is limited to a name of {MAX_NAME_CHARACTERS} characters and {} MiB of text",
                MAX_BYTES >> 20
            )));
        }
        let context = Context::new(self.clone());
        let draft = text.map(|text| context.draft(self.user_id, Kind::Flow, name, None, text.into()));
        context.commit(|objects| match (objects.find(self.user_id, Kind::Flow, name)?, &draft) {
            (Some(old), Some(draft)) => Ok(objects.replace(&old, draft)?),
            (Some(old), None) => Ok(objects.remove(&old)?),
            (None, Some(_)) if objects.list(self.user_id, Kind::Flow)?.len() >= MAX_FLOWS => {
                Err(Error::new(format!("a user is limited to {MAX_FLOWS} flows")).into())
            }
            (None, Some(draft)) => Ok(objects.create(draft).map(drop)?),
            (None, None) => Err(missing(name).into()),
        })
    }
}
