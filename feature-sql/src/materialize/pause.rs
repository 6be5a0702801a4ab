//! `ALTER MATERIALIZATION name {PAUSE | RESUME}`

use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};

use crate::host::Writer;
use crate::plan::{SourcePlan, all_stored, find_materialization, source_state};
use crate::statement::FeatureStatementKind;
use crate::stored::windowed_features;

/// `ALTER MATERIALIZATION`, which turns a trigger off or on.
pub struct Pause {
    name: Name,
    /// False for `RESUME`.
    paused: bool,
}

impl FeatureStatementKind for Pause {
    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "ALTER MATERIALIZATION",
            &["ALTER MATERIALIZATION name {PAUSE | RESUME}"],
            &[
                "MATERIALIZE FEATURES (spent) INTO nightly OFFLINE TRIGGER CRON '0 0 2 * * ?';",
                "ALTER MATERIALIZATION nightly PAUSE;",
            ],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.sees_owner_change() || !parser.take("ALTER MATERIALIZATION") {
            return Ok(None);
        }
        let name = parser.name()?;
        let paused = parser.take("PAUSE");
        if !paused && !parser.take("RESUME") {
            return Err(parser.expected("PAUSE or RESUME"));
        }
        Ok(Some(Self { name, paused }))
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        pause(writer, &self.name, self.paused).await
    }
}

async fn pause(writer: &dyn Writer, name: &Name, paused: bool) -> Result<Outcome> {
    let host = writer.host();
    let run = find_materialization(host, name)?;
    let mut states = Vec::new();
    if run.trigger.is_none() {
        return Err(name.error(format!(
            "materialization {} has no trigger, and runs only on REFRESH",
            run.name
        )));
    }

    // A stream stays at the state that its source has when it is paused, so record that state.
    if run.is_streaming() && paused && !run.paused {
        for set in &run.online {
            let features = all_stored(host, &set.features[..1])?;
            let source = &windowed_features(&features)[0].1.source;
            let plan = SourcePlan::of(host, source).await?;
            states.push(source_state(host, source, &plan)?);
        }
    }

    writer.alter(&run.name, &|run| {
        run.paused = paused;
        for (set, state) in run.online.iter_mut().zip(&states) {
            set.source = Some(state.clone());
        }
    })?;
    Ok(Outcome::Done(format!(
        "{} materialization {}",
        if paused { "paused" } else { "resumed" },
        run.name
    )))
}
