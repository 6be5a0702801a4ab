//! Frees centres by merging clusters, and spends them on splitting others.

use super::clustering::Clustering;
use super::shortlist::Shortlist;
use crate::Error;
use crate::improve::Splits;
use crate::points::{Points, each_chunk};
use crate::random::Random;
use crate::real::Real;
use crate::simd::Centres;

/// A split must gain this share of what a merge costs. The neighbours of a merged cluster take some
/// of its points afterwards, so the merge ends up cheaper.
const REQUIRED_GAIN: f64 = 0.75;

/// What becomes of a cluster.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    None,
    /// Its points go to this cluster, and its number to the half of another.
    MergedInto(u32),
    TakesPoints,
    /// Half of its points go to this cluster.
    SplitWith(u32),
}

/// Pairs the cheapest merges with the best splits. Returns what the splits gain.
pub fn repair<T: Real>(clustering: &mut Clustering<T>, random: &mut Random) -> Result<f64, Error> {
    let splits = Splits::of(
        clustering.points,
        &clustering.centres,
        &clustering.labels,
        random,
    );
    let mut by_gain = Vec::from_iter(0..clustering.k());
    by_gain.sort_by(|&a, &b| splits.gains[b].total_cmp(&splits.gains[a]));

    // No cluster takes part in two changes, so that their costs and gains add up.
    let mut changes = vec![Change::None; clustering.k()];
    let mut by_gain = by_gain.into_iter().peekable();
    let mut gain = 0.0;
    for (cost, from, into) in merges(clustering)? {
        while by_gain
            .next_if(|&cluster| changes[cluster] != Change::None)
            .is_some()
        {}
        let Some(&split) = by_gain
            .peek()
            .filter(|&&split| splits.gains[split] > REQUIRED_GAIN * cost)
        else {
            break;
        };
        if [from, into]
            .iter()
            .all(|&cluster| cluster != split && changes[cluster] == Change::None)
        {
            changes[from] = Change::MergedInto(into as u32);
            changes[into] = Change::TakesPoints;
            changes[split] = Change::SplitWith(from as u32);
            gain += splits.gains[split];
        }
    }
    if gain == 0.0 {
        return Ok(gain);
    }

    let points = clustering
        .labels
        .iter_mut()
        .zip(&mut clustering.shortlists)
        .zip(splits.sides);
    for ((label, shortlist), side) in points {
        match changes[*label as usize] {
            Change::MergedInto(other) => *label = other,
            Change::SplitWith(other) if side % 2 == 1 => *label = other,
            _ => {}
        }
        *shortlist = renumbered(shortlist, &changes);
    }
    clustering.recompute();
    Ok(gain)
}

/// `shortlist` with the clusters that its own have become. Those that no longer fit drop off its end.
fn renumbered(shortlist: &Shortlist, changes: &[Change]) -> Shortlist {
    if shortlist
        .clusters
        .iter()
        .all(|&cluster| changes[cluster as usize] == Change::None)
    {
        return *shortlist;
    }
    let mut clusters = shortlist
        .clusters
        .iter()
        .flat_map(|&cluster| match changes[cluster as usize] {
            Change::MergedInto(other) => [Some(other), None],
            Change::SplitWith(other) => [Some(cluster), Some(other)],
            Change::None | Change::TakesPoints => [Some(cluster), None],
        })
        .flatten();
    Shortlist {
        clusters: shortlist.clusters.map(|old| clusters.next().unwrap_or(old)),
        ..Shortlist::default()
    }
}

/// For each cluster, the cheapest merge into another: what it adds to the error, and the two
/// clusters. The cheapest come first.
fn merges<T: Real>(clustering: &Clustering<T>) -> Result<Vec<(f64, usize, usize)>, Error> {
    const TASK: usize = 64;
    let dims = clustering.points.dims;
    let k = clustering.k();
    let all = Centres::new(&clustering.centres, dims);
    let centres = Points {
        dims,
        values: clustering.centres.iter().map(|&x| T::from_f64(x)).collect(),
        weights: clustering.totals.weights.clone(),
    };

    // Merging weights w0 and w1 whose means are d apart adds d² w0 w1 / (w0 + w1).
    let sizes = &centres.weights;
    let share = |a: usize, b: usize| sizes[a] * sizes[b] / (sizes[a] + sizes[b]).max(1.0);
    let merges = each_chunk((0..k).step_by(TASK), |first| {
        if (clustering.stop)() {
            return Err(Error::Stopped);
        }
        let mut distances = Vec::new();
        all.distances(&centres, first..k.min(first + TASK), &mut distances);
        let cheapest = (first..)
            .zip(distances.chunks_exact(all.width()))
            .filter_map(|(from, distances)| {
                let others = (0..k).filter(|&into| into != from);
                let costs =
                    others.map(|into| (distances[into].to_f64() * share(from, into), from, into));
                costs.min_by(|a, b| a.0.total_cmp(&b.0))
            });
        Ok(Vec::from_iter(cheapest))
    });
    let mut merges = merges.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
    merges.sort_by(|a, b| a.0.total_cmp(&b.0));
    Ok(merges)
}
