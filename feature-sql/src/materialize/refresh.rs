//! `REFRESH MATERIALIZATION`, and the refreshes that triggers start.

use datafusion::sql::sqlparser::ast::Expr;
use tarn_common::logging::OrLog;
use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_windows::Micros;

use super::as_of::{as_of, parse_as_of};
use super::report::targets;
use super::request::{RunBasis, RunRequest};
use super::run::{log_failure, run};
use super::trigger;
use crate::host::Writer;
use crate::plan::{all_stored, find_materialization};
use crate::statement::FeatureStatementKind;
use crate::stored::{Materialization, RunReport, Trigger};

/// `REFRESH MATERIALIZATION`, which makes the next run.
#[derive(Debug)]
pub struct Refresh {
    name: Name,
    is_full: bool,
    as_of: Option<Box<Expr>>,
}

impl FeatureStatementKind for Refresh {
    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "REFRESH MATERIALIZATION",
            &["REFRESH MATERIALIZATION name [FULL] [AS OF timestamp]"],
            &["REFRESH MATERIALIZATION weekly;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if !parser.take("REFRESH") {
            return Ok(None);
        }
        parser.expect("MATERIALIZATION")?;
        let name = parser.name()?;
        Ok(Some(Self {
            name,
            is_full: parser.take("FULL"),
            as_of: parse_as_of(parser)?,
        }))
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        let host = writer.host();

        // Read the record again under the lease, since its last holder may have committed a run.
        let _lease = writer
            .lease(&find_materialization(host, &self.name)?, true)
            .await?;
        let last = find_materialization(host, &self.name)?;
        if last.is_streaming() && self.as_of.is_some() {
            return Err(self
                .name
                .error("a STREAMING materialization is always as of the moment of reading"));
        }
        let as_of = as_of(host, self.as_of.as_deref(), last.as_of)?;
        targets(&refresh(writer, &last, as_of, self.is_full, "REFRESH").await?)
    }
}

/// Runs the materialization `known` if its trigger is due and no other process is running it.
/// Returns whether it is up to date with its trigger afterwards.
pub async fn run_if_due(writer: &dyn Writer, known: &Materialization) -> Result<bool> {
    let host = writer.host();

    if trigger::is_backing_off(host, known)? {
        return Ok(false);
    }
    if !trigger::is_due(host, known).await {
        return Ok(true);
    }
    let Some(_lease) = writer.lease(known, false).await? else {
        return Ok(false);
    };
    let cause = known.trigger.as_ref().map_or("", Trigger::keyword);
    match find_materialization(host, &known.name) {
        // Another process ran it in between.
        Ok(last)
            if last.run != known.run || last.paused || trigger::is_backing_off(host, known)? =>
        {
            Ok(false)
        }
        Ok(last) => refresh(writer, &last, as_of(host, None, last.as_of)?, false, cause)
            .await
            .map(|_| true),
        Err(error) => writer
            .report(
                &known.name,
                &RunReport::failed(host.now()..host.clock(), cause, &error),
            )
            .and(Err(error)),
    }
}

/// Makes the run that follows `last`, and stores a report if it fails. The caller holds the lease.
async fn refresh(
    writer: &dyn Writer,
    last: &Materialization,
    as_of: Micros,
    is_full: bool,
    cause: &'static str,
) -> Result<Materialization> {
    let host = writer.host();
    let attempt = async {
        let features = all_stored(host, &last.features)?;
        features
            .iter()
            .try_for_each(|feature| host.may_materialize(feature))?;
        let next = Materialization {
            run: last.run + 1,
            as_of,
            ran_at: host.now().max(last.ran_at),
            ..last.clone()
        };
        let basis = if is_full {
            RunBasis::Full { reason: "FULL" }
        } else {
            RunBasis::Incremental(last)
        };
        let request = RunRequest {
            offline: !last.offline.is_empty(),
            online: last.is_online(),
            basis,
            cause,
        };
        run(writer, next, &features, request).await
    };
    attempt.await.inspect_err(|error| {
        log_failure(&last.name, cause, error);
        // What stopped the run may stop its report too, and the caller needs the run's error.
        let report = RunReport::failed(host.now()..host.clock(), cause, error);
        writer
            .report(&last.name, &report)
            .or_log("keep the report of a failed run");
    })
}
