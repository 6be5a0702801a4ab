//! `MATERIALIZE` and `REFRESH`: what may be stored, and one run from start to commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::sql::sqlparser::ast::{Expr, Spanned};
use tarn_online::OnlineStore;
use tarn_udtf::convert::exactly;
use tarn_udtf::planner::plan_constant;
use tarn_udtf::{Error, Name, Outcome, Position, Result, distinct_names};
use tarn_windows::Micros;
use uuid::Uuid;

use super::{Materialization, Materialize, OfflineTable, OnlineSet, Refresh, instants, offline, online};
use crate::Feature;
use crate::define::{Windowed, join, stored};
use crate::host::Host;
use crate::read::{Needs, find_all, instant_type};

/// The most periods that an offline window may span. Each source row is in that many stored rows.
const MAX_PERIODS: Micros = 1000;

/// Features that are stored together.
pub type Together<'a> = [(&'a Feature, &'a Windowed)];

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
        let first = Materialization {
            name,
            uid: Uuid::new_v4().simple().to_string(),
            features: features.iter().map(|feature| feature.name.clone()).collect(),
            run: 1,
            as_of: as_of(host, self.as_of.as_deref(), Micros::MIN)?,
            offline: Vec::new(),
            online: Vec::new(),
        };
        run(host, first, &features, self.offline, self.online).await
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

impl Refresh {
    pub async fn run(self, host: &dyn Host) -> Result<Outcome> {
        let last = host
            .materialization(&self.name)?
            .ok_or_else(|| self.name.error(format!("materialization {} does not exist", self.name)))?;
        let features = last.features.iter().map(|name| stored(host, name)).collect::<Result<Vec<_>>>()?;
        features.iter().try_for_each(|feature| host.may_materialize(feature))?;
        let (offline, online) = (!last.offline.is_empty(), last.is_online());
        let next = Materialization {
            run: last.run + 1,
            as_of: as_of(host, self.as_of.as_deref(), last.as_of)?,
            online: Vec::new(),
            ..last
        };
        run(host, next, &features, offline, online).await
    }
}

/// The time of a run: as written, or else now.
fn as_of(host: &dyn Host, written: Option<&Expr>, last: Micros) -> Result<Micros> {
    let Some(written) = written else { return Ok(host.now().max(last)) };
    let refuse = |error: Error| error.within("AS OF").at(Position::of(written.span()));
    let value = plan_constant(host.default_state(), written.clone())
        .and_then(|value| exactly(&value.to_array()?, &instant_type()))
        .map_err(refuse)?;
    let shown =
        |time: Micros| array_value_to_string(&instants([time].into_iter()), 0).unwrap_or_else(|_| time.to_string());
    match value.as_primitive::<TimestampMicrosecondType>().iter().flatten().next() {
        None => Err(refuse(Error::new("it cannot be NULL"))),
        Some(time) if time > host.now() => Err(refuse(Error::new(format!("{} is in the future", shown(time))))),
        Some(time) if time < last => {
            Err(refuse(Error::new(format!("{} is before the last run's {}", shown(time), shown(last)))))
        }
        Some(time) => Ok(time),
    }
}

/// Computes and commits `next`, which still has the previous run's offline tables.
async fn run(
    host: &dyn Host,
    mut next: Materialization,
    features: &[Feature],
    offline: bool,
    online: bool,
) -> Result<Outcome> {
    let source = |windowed: &Windowed| {
        format!("{} {}", windowed.source.relation_key(), join(&windowed.source.entity).to_lowercase())
    };
    if offline {
        let table = |windowed: &Windowed| {
            let window = windowed.window.to_window();
            format!("{} {} {:?} {}", source(windowed), windowed.source.time.key(), window.grid, window.delay)
        };
        let previous = std::mem::take(&mut next.offline);
        for (index, together) in grouped(features, table).iter().enumerate() {
            let entity = together[0].1.source.entity.iter().map(Name::base);
            distinct_names(
                entity.chain([offline::WINDOW_END]).chain(together.iter().map(|(feature, _)| feature.name.base())),
            )
            .map_err(|error| error.within("the offline table"))?;
            let rows = offline::rows(host, together, next.as_of).await?;
            let version = host.write_offline(previous.get(index).map(|table| &table.version), rows).await?;
            let suffix = if index == 0 { "offline".into() } else { format!("offline_{}", index + 1) };
            let name = Name::new(next.name.qualifier()).child(&format!("{}_{suffix}", next.name.base()));
            next.offline.push(OfflineTable { name, features: names(together), version });
        }
    }

    let mut written = Uncommitted { store: host.online_store(), owner: next.uid.clone(), tokens: Vec::new() };
    for together in grouped(features, source).iter().filter(|_| online) {
        let set = OnlineSet { token: Uuid::new_v4().simple().to_string(), features: names(together) };
        written.tokens.push(set.token.clone());
        online::write(host, together, next.as_of, next.snapshot(&set)).await?;
        next.online.push(set);
    }
    host.commit(&next)?;
    written.tokens.clear();

    // The run before this one stays, for the readers that began with it. The run is committed, so
    // a failure to tidy up is not its failure; the next run tries again.
    if online {
        let _ = written.store.remove(&next.uid, &|snapshot| snapshot.run + 1 < next.run);
    }
    next.report()
}

/// The features by `key`, in the order in which each key first occurs.
fn grouped(features: &[Feature], key: impl Fn(&Windowed) -> String) -> Vec<Vec<(&Feature, &Windowed)>> {
    let (mut groups, mut places) = (Vec::new(), BTreeMap::new());
    for (feature, windowed) in features.iter().filter_map(|feature| Some((feature, feature.windowed()?))) {
        let place = *places.entry(key(windowed)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push((feature, windowed));
    }
    groups
}

fn names(together: &Together) -> Vec<Name> {
    together.iter().map(|(feature, _)| feature.name.clone()).collect()
}

/// Removes the snapshots of a run that failed or was cancelled.
struct Uncommitted {
    store: Arc<dyn OnlineStore>,
    owner: String,
    tokens: Vec<String>,
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if !self.tokens.is_empty() {
            // What is left takes space and nothing else: no record names it.
            let _ = self.store.remove(&self.owner, &|snapshot| self.tokens.contains(&snapshot.token));
        }
    }
}
