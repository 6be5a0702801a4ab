//! `MATERIALIZE`: what may be stored, and where.

use tarn_common::{Error, Name, Outcome, Result};
use tarn_windows::Micros;
use uuid::Uuid;

use super::run::{Order, as_of, run};
use super::{Materialization, Materialize, SourceState, Trigger, all_stored};
use crate::define::{SourcePlan, join};
use crate::host::Host;
use crate::read::{Needs, find_all};
use crate::{Feature, Live};

/// The most periods that an offline window may span. Each source row is in that many stored rows.
const MAX_PERIODS: Micros = 1000;

async fn check_watchable(host: &dyn Host, features: &[Feature]) -> Result<()> {
    for (feature, windowed) in super::together(features) {
        SourceState::of(host, &windowed.source, &SourcePlan::of(host, &windowed.source).await?).map_err(|error| {
            error
                .within(format_args!("ON TABLE UPDATE cannot watch the source of feature {}", feature.name))
                .with_help(["write TRIGGER CRON, or keep the rows in a Delta table"])
        })?;
    }
    Ok(())
}

impl Materialization {
    /// Fails unless its trigger can go on with the sources as `host` has them.
    pub async fn check_trigger(&self, host: &dyn Host) -> Result<()> {
        match self.trigger {
            Some(Trigger::TableUpdate) => check_watchable(host, &all_stored(host, &self.features)?).await,
            Some(Trigger::Streaming) => {
                futures::future::try_join_all(self.online.iter().map(|set| Live::check(host, set))).await.map(drop)
            }
            _ => Ok(()),
        }
    }
}

impl Materialize {
    pub async fn run(self, host: &dyn Host) -> Result<Outcome> {
        let name = host.full_name(&self.name)?;
        if host.materialization(&name)?.is_some() {
            return Err(self
                .name
                .error(format!("materialization {name} already exists"))
                .with_help([format!("REFRESH MATERIALIZATION {name} runs it again")]));
        }
        let at = self.features[0].position;
        let features = self.storable(host, find_all(host, &self.features)?).map_err(|error| error.at(at))?;
        if self.trigger == Some(Trigger::TableUpdate) {
            check_watchable(host, &features).await.map_err(|error| error.at(at))?;
        }
        let first = Materialization {
            name,
            uid: Uuid::new_v4().simple().to_string(),
            features: features.iter().map(|feature| feature.name.clone()).collect(),
            run: 1,
            as_of: as_of(host, self.as_of.as_deref(), Micros::MIN)?,
            ran_at: host.now(),
            offline: Vec::new(),
            online: Vec::new(),
            store: self.store.as_ref().map(|store| host.choose_store(store)).transpose()?,
            trigger: self.trigger,
            paused: false,
            due: None,
        };
        let order =
            Order { offline: self.offline, online: self.online, last: Err("the first run"), cause: "MATERIALIZE" };
        run(host, first, &features, order).await?.targets()
    }

    /// Those of `listed` that are stored, if all of them can be served as asked.
    fn storable(&self, host: &dyn Host, listed: Vec<Feature>) -> Result<Vec<Feature>> {
        let (stored, computed): (Vec<_>, Vec<_>) = listed.into_iter().partition(|feature| feature.windowed().is_some());
        for feature in computed {
            let needs = Needs::of(host, vec![feature.clone()])?;
            let inputs: Vec<&Name> = needs.windowed().into_iter().map(|(input, _)| &input.name).collect();
            if stored.is_empty() || inputs.iter().any(|input| stored.iter().all(|feature| feature.name != **input)) {
                let advice =
                    (!inputs.is_empty()).then(|| format!("materialize what it is derived from: {}", join(inputs)));
                return Err(Error::new(format!("feature {} is never stored: it is computed on reading", feature.name))
                    .with_help(advice));
            }
        }
        stored.iter().try_for_each(|feature| self.check(host, feature))?;
        Ok(stored)
    }

    fn check(&self, host: &dyn Host, feature: &Feature) -> Result<()> {
        let name = &feature.name;
        host.may_materialize(feature)?;
        if feature.is_temporary() {
            return Err(Error::new(format!("feature {name} is TEMP, so it cannot be materialized"))
                .with_help([format!("write REGISTER FEATURE {name} IN schema, then materialize schema.{name}")]));
        }
        match feature.windowed().map(|windowed| (windowed.window.duration, windowed.window.period)) {
            Some((Some(duration), Some(period)))
                if self.offline && duration.0 > period.0.saturating_mul(MAX_PERIODS) =>
            {
                return Err(Error::new(format!(
                    "the window of feature {name} spans more than the offline limit of {MAX_PERIODS} periods"
                ))
                .with_help(["write a longer EVERY, or materialize it ONLINE only"]));
            }
            Some((_, Some(_))) if self.trigger == Some(Trigger::Streaming) => {
                return Err(Error::new(format!(
                    "feature {name} is TUMBLING or SLIDING, so it changes only at its boundaries"
                ))
                .with_help(["write TRIGGER ON TABLE UPDATE or TRIGGER CRON, or give it a ROLLING window"]));
            }
            Some((_, None)) if self.offline => {
                return Err(Error::new(format!(
                    "feature {name} is ROLLING or LATEST, so it has no boundaries at which to store it offline"
                ))
                .with_help(["materialize it ONLINE only, or give it a TUMBLING or SLIDING window"]));
            }
            _ => {}
        }
        match host.serving(feature)?.filter(|_| self.online) {
            Some(Materialization { name: other, .. }) => {
                Err(Error::new(format!("feature {name} is already online, in {other}"))
                    .with_help([format!("write REFRESH MATERIALIZATION {other}, or drop that first")]))
            }
            None => Ok(()),
        }
    }
}
