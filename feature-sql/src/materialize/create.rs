//! `MATERIALIZE`: what may be stored, and where.

use datafusion::sql::sqlparser::ast::Expr;
use tarn_common::{Error, Name, Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_windows::Micros;
use uuid::Uuid;

use super::as_of::{as_of, parse_as_of};
use super::report::targets;
use super::request::{RunBasis, RunRequest};
use super::run::{log_failure, run};
use super::trigger::check_watchable;
use crate::host::{Host, Writer};
use crate::plan::{Needs, find_all, parse_pattern, serving};
use crate::statement::FeatureStatementKind;
use crate::stored::{Feature, Materialization, Trigger, comma_separated};

/// The most periods that an offline window may span. Each source row is in that many stored rows.
const MAX_PERIODS: Micros = 1000;

/// `MATERIALIZE FEATURES`, which creates a materialization and makes its first run.
#[derive(Debug)]
pub struct Materialize {
    features: Vec<Name>,
    name: Name,
    offline: bool,
    online: bool,
    store: Option<Name>,
    trigger: Option<Trigger>,
    as_of: Option<Box<Expr>>,
}

impl FeatureStatementKind for Materialize {
    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "MATERIALIZE",
            &[
                "MATERIALIZE FEATURES (feature, ...) INTO name [OFFLINE] [ONLINE [STORE store]]",
                "  [TRIGGER {CRON 'quartz' [TIME ZONE 'zone'] | ON TABLE UPDATE | STREAMING}]",
                "  [AS OF timestamp]",
            ],
            &["MATERIALIZE FEATURES (spent) INTO weekly OFFLINE ONLINE AS OF '2025-03-04';"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if !parser.take("MATERIALIZE") {
            return Ok(None);
        }
        parser.expect("FEATURES")?;
        let features = parser.list(parse_pattern)?;
        parser.expect("INTO")?;
        let name = parser.name()?;
        let offline = parser.take("OFFLINE");
        let online = parser.take("ONLINE");
        let store = (online && parser.take("STORE"))
            .then(|| parser.identifier())
            .transpose()?;
        // OFFLINE may come before or after ONLINE.
        let offline = offline || parser.take("OFFLINE");
        let trigger = parser
            .take("TRIGGER")
            .then(|| Trigger::parse(parser))
            .transpose()?;
        let as_of = parse_as_of(parser)?;
        if trigger == Some(Trigger::Streaming) && (offline || store.is_some() || as_of.is_some()) {
            return Err(name
                .error(
                    "STREAMING values are online only, in the embedded store, \
                     and as of the moment of reading",
                )
                .with_help([format!("write INTO {name} ONLINE TRIGGER STREAMING")]));
        }
        if !offline && !online {
            return Err(name
                .error("the materialization names no store")
                .with_help([format!("write OFFLINE, ONLINE or both after INTO {name}")]));
        }
        Ok(Some(Self {
            features,
            name,
            offline,
            online,
            store,
            trigger,
            as_of,
        }))
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        let host = writer.host();
        let name = host.full_name(&self.name)?;
        if host.materialization(&name)?.is_some() {
            return Err(self
                .name
                .error(format!("materialization {name} already exists"))
                .with_help([format!("REFRESH MATERIALIZATION {name} runs it again")]));
        }
        let at = self.features[0].position;
        let features = self
            .storable(host, find_all(host, &self.features)?)
            .map_err(|error| error.at(at))?;
        if self.trigger.is_some() && host.versions().is_none() {
            return Err(
                Error::new("triggers need an engine to run them").with_help(["leave out TRIGGER"])
            );
        }
        if self.trigger == Some(Trigger::TableUpdate) {
            check_watchable(host, &features)
                .await
                .map_err(|error| error.at(at))?;
        }
        let first = Materialization {
            name: name.clone(),
            uid: Uuid::new_v4().simple().to_string(),
            features: features
                .iter()
                .map(|feature| feature.name.clone())
                .collect(),
            run: 1,
            as_of: as_of(host, self.as_of.as_deref(), Micros::MIN)?,
            ran_at: host.now(),
            offline: Vec::new(),
            online: Vec::new(),
            store: self
                .store
                .as_ref()
                .map(|store| writer.choose_store(store))
                .transpose()?,
            trigger: self.trigger,
            paused: false,
            due: None,
        };
        let request = RunRequest {
            offline: self.offline,
            online: self.online,
            basis: RunBasis::Full {
                reason: "the first run",
            },
            cause: "MATERIALIZE",
        };
        let _begun = self
            .online
            .then(|| writer.begin_first_run(&first))
            .transpose()?;
        let committed = run(writer, first, &features, request)
            .await
            .inspect_err(|error| log_failure(&name, "MATERIALIZE", error))?;
        targets(&committed)
    }
}

impl Materialize {
    /// The windowed features among `listed`, which are the ones that get stored. Any other feature
    /// is computed on reading, and may be listed only along with all its windowed inputs.
    fn storable(&self, host: &dyn Host, listed: Vec<Feature>) -> Result<Vec<Feature>> {
        let (stored, computed): (Vec<_>, Vec<_>) = listed
            .into_iter()
            .partition(|feature| feature.windowed().is_some());
        for feature in computed {
            let needs = Needs::of(host, vec![feature.clone()])?;
            let inputs: Vec<&Name> = needs
                .windowed()
                .into_iter()
                .map(|(input, _)| &input.name)
                .collect();
            if stored.is_empty()
                || inputs
                    .iter()
                    .any(|input| stored.iter().all(|feature| feature.name != **input))
            {
                let advice = (!inputs.is_empty()).then(|| {
                    format!(
                        "materialize what it is derived from: {}",
                        comma_separated(inputs)
                    )
                });
                return Err(Error::new(format!(
                    "feature {} is never stored: it is computed on reading",
                    feature.name
                ))
                .with_help(advice));
            }
        }
        stored
            .iter()
            .try_for_each(|feature| self.check(host, feature))?;
        Ok(stored)
    }

    /// Fails unless a windowed feature can be materialized in the stores and with the trigger that
    /// the statement names.
    fn check(&self, host: &dyn Host, feature: &Feature) -> Result<()> {
        let name = &feature.name;
        host.may_materialize(feature)?;
        if feature.is_temporary() {
            return Err(Error::new(format!(
                "feature {name} is TEMP, so it cannot be materialized"
            ))
            .with_help([format!(
                "write REGISTER FEATURE {name} IN schema, then materialize schema.{name}"
            )]));
        }
        match feature
            .windowed()
            .map(|windowed| (windowed.window.duration, windowed.window.period))
        {
            Some((Some(duration), Some(period)))
                if self.offline && duration.0 > period.0.saturating_mul(MAX_PERIODS) =>
            {
                return Err(Error::new(format!(
                    "the window of feature {name} spans more than the offline limit \
                     of {MAX_PERIODS} periods"
                ))
                .with_help(["write a longer EVERY, or materialize it ONLINE only"]));
            }
            Some((_, Some(_))) if self.trigger == Some(Trigger::Streaming) => {
                return Err(Error::new(format!(
                    "feature {name} is TUMBLING or SLIDING, so it changes only at its boundaries"
                ))
                .with_help([
                    "write TRIGGER ON TABLE UPDATE or TRIGGER CRON, or give it a ROLLING window",
                ]));
            }
            Some((_, None)) if self.offline => {
                return Err(Error::new(format!(
                    "feature {name} is ROLLING or LATEST, \
                     so it has no boundaries at which to store it offline"
                ))
                .with_help([
                    "materialize it ONLINE only, or give it a TUMBLING or SLIDING window",
                ]));
            }
            _ => {}
        }
        match serving(host, feature)?.filter(|_| self.online) {
            Some(Materialization { name: other, .. }) => Err(Error::new(format!(
                "feature {name} is already online, in {other}"
            ))
            .with_help([format!(
                "write REFRESH MATERIALIZATION {other}, or drop that first"
            )])),
            None => Ok(()),
        }
    }
}
