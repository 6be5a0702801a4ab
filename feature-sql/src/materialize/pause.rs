//! `ALTER MATERIALIZATION name {PAUSE | RESUME}`

use async_trait::async_trait;
use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};

use crate::host::Writer;
use crate::plan::{SourcePlan, all_stored, find_materialization, source_state};
use crate::statement::Statement;
use crate::stored::together;

pub struct Pause {
    name: Name,
    /// False for `RESUME`.
    paused: bool,
}

#[async_trait]
impl Statement for Pause {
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
    let (run, mut states) = (find_materialization(host, name)?, Vec::new());
    if run.trigger.is_none() {
        return Err(name.error(format!(
            "materialization {} has no trigger, and runs only on REFRESH",
            run.name
        )));
    }
    for set in run
        .online
        .iter()
        .filter(|_| run.is_streaming() && paused && !run.paused)
    {
        let features = all_stored(host, &set.features[..1])?;
        let source = &together(&features)[0].1.source;
        states.push(source_state(
            host,
            source,
            &SourcePlan::of(host, source).await?,
        )?);
    }
    writer.alter(&run.name, &|run| {
        run.paused = paused;
        run.online
            .iter_mut()
            .zip(&states)
            .for_each(|(set, state)| set.source = Some(state.clone()));
    })?;
    Ok(Outcome::Done(format!(
        "{} materialization {}",
        if paused { "paused" } else { "resumed" },
        run.name
    )))
}
