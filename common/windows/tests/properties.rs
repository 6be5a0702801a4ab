//! Holds the kernel to a version that filters all events for every label.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tarn_windows::{
    ExactSum, FloatSum, Greatest, Grid, Span, State, Subset, Timeline, TopRank, Window, float_rank,
    ranked_float, slide,
};

const KEYS: u32 = 3;

type Event<T> = (u32, i64, Option<T>);

fn windows() -> impl Strategy<Value = Window> {
    let grid = (1..12_i64)
        .prop_flat_map(|period| (0..period).prop_map(move |offset| Grid { period, offset }));
    (
        prop::option::weighted(0.9, 1..60_i64),
        prop::option::of(grid),
        0..9_i64,
    )
        .prop_map(|(duration, grid, delay)| Window {
            duration,
            grid,
            delay,
        })
}

fn events<T: std::fmt::Debug>(
    values: impl Strategy<Value = T>,
) -> impl Strategy<Value = Vec<Event<T>>> {
    prop::collection::vec(
        (0..KEYS, -60..60_i64, prop::option::weighted(0.8, values)),
        0..300,
    )
}

fn labels() -> impl Strategy<Value = Vec<(u32, i64)>> {
    prop::collection::vec((0..KEYS, -70..90_i64), 0..40)
}

fn floats() -> impl Strategy<Value = f64> {
    let extremes = vec![1e20, f64::INFINITY, f64::NAN, -f64::NAN];
    prop_oneof![60 => (-99..99).prop_map(f64::from), 1 => prop::sample::select(extremes)]
}

/// The values in each label's window, found the slow way.
fn slow<T: Copy>(events: &[Event<T>], labels: &[(u32, i64)], window: Window) -> Vec<Vec<T>> {
    let inside = |&(key, t): &(u32, i64)| {
        let mut end = t - window.delay;
        while window
            .grid
            .is_some_and(|grid| (end - grid.offset) % grid.period != 0)
        {
            end -= 1;
        }
        let seen = |time: i64| {
            time < end
                && window
                    .duration
                    .is_none_or(|duration| time >= end - duration)
        };
        events
            .iter()
            .filter(|event| event.0 == key && seen(event.1))
            .filter_map(|event| event.2)
            .collect()
    };
    labels.iter().map(inside).collect()
}

fn timeline(rows: Vec<(u32, i64)>) -> (Timeline, Vec<u32>) {
    let (keys, times): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    Timeline::new(&keys, &times, KEYS as usize)
}

/// The non-NULL values in timeline order, each label's span of them, and the labels in that order.
fn fast<T: Copy>(
    events: &[Event<T>],
    labels: &[(u32, i64)],
    window: Window,
) -> (Vec<T>, Vec<Span>, Vec<(u32, i64)>) {
    let (event_line, order) = timeline(events.iter().map(|event| (event.0, event.1)).collect());
    let (label_line, label_order) = timeline(labels.to_vec());
    let values = order.iter().map(|&row| events[row as usize].2);
    let spans = Subset::new(values.clone().map(|value| value.is_some()))
        .narrow(&event_line.spans(&label_line, &[window])[0]);
    (
        values.flatten().collect(),
        spans,
        label_order
            .iter()
            .map(|&row| labels[row as usize])
            .collect(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn windows_together_find_what_each_does_alone(
        events in labels(),
        labels in labels(),
        mut windows in prop::collection::vec(windows(), 1..5)
    ) {
        let events = timeline(events).0;
        let labels = timeline(labels).0;
        // This one ends as the one before it does.
        windows.insert(1, Window { duration: Some(7), ..windows[0] });
        let alone: Vec<_> =
            windows.iter().flat_map(|&window| events.spans(&labels, &[window])).collect();
        prop_assert_eq!(events.spans(&labels, &windows), alone);
    }

    #[test]
    fn floats_match_the_slow_way(
        events in events(floats()),
        labels in labels(),
        window in windows()
    ) {
        let (values, spans, labels) = fast(&events, &labels, window);
        let sums = slide(&spans, &values, |_, &x| FloatSum(x));
        let greatest = slide(&spans, &values, |at, &x| Greatest::new(at, float_rank(x)));
        let least = slide(&spans, &values, |at, &x| Greatest::new(at, !float_rank(x)));
        let tops = slide(&spans, &values, |_, &x| TopRank(float_rank(x)));
        for (label, mut inside) in slow(&events, &labels, window).into_iter().enumerate() {
            prop_assert_eq!(spans[label].len() as usize, inside.len());
            let sum: f64 = inside.iter().sum();
            let size: f64 = inside.iter().map(|x| x.abs()).sum();
            let same = |a: f64, b: f64| a == b || (a.is_nan() && b.is_nan());
            prop_assert!(same(sums[label].0, sum) || (sums[label].0 - sum).abs() <= 1e-12 * size);
            inside.sort_by(|a, b| a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())));
            if let (Some(&min), Some(&max)) = (inside.first(), inside.last()) {
                prop_assert!(same(values[least[label].position as usize], min));
                prop_assert!(same(values[greatest[label].position as usize], max));
                prop_assert!(same(ranked_float(tops[label].0), max));
            }
        }
    }

    #[test]
    fn integers_match_the_slow_way(
        events in events(prop_oneof![any::<i64>(), Just(i64::MIN)]),
        labels in labels(),
        window in windows()
    ) {
        let (values, spans, labels) = fast(&events, &labels, window);
        let sums = slide(&spans, &values, |_, &x| ExactSum::new(x.into()));
        let greatest = slide(&spans, &values, |at, &x| Greatest::new(at, x));
        for (label, inside) in slow(&events, &labels, window).iter().enumerate() {
            prop_assert_eq!(sums[label].total(), Some(inside.iter().map(|&x| i128::from(x)).sum()));
            prop_assert_eq!(values.get(greatest[label].position as usize), inside.iter().max());
        }
    }

    #[test]
    fn ties_are_the_rows_that_share_key_and_time(rows in labels()) {
        let (keys, times): (Vec<_>, Vec<_>) =
            rows.iter().map(|&(key, time)| (key, time / 20)).unzip();
        let (timeline, order) = Timeline::new(&keys, &times, KEYS as usize);
        let ties = timeline.ties();
        let at = |position: usize| {
            let row = order[position] as usize;
            (keys[row], times[row])
        };
        for position in 1..order.len() {
            let tied =
                ties.iter().any(|tie| tie.contains(&(position - 1)) && tie.contains(&position));
            prop_assert!(at(position - 1) <= at(position));
            prop_assert_eq!(tied, at(position - 1) == at(position));
        }
    }
}

#[test]
fn an_exact_sum_overflows_only_if_its_total_does() {
    let sum = |terms: &[i128]| {
        terms
            .iter()
            .map(|&term| ExactSum::new(term))
            .fold(ExactSum::EMPTY, State::merge)
    };
    assert_eq!(
        sum(&[i128::MAX, i128::MAX, -i128::MAX]).total(),
        Some(i128::MAX)
    );
    assert_eq!(sum(&[i128::MIN, -1]).total(), None);
    assert_eq!(
        sum(&[i128::MAX, i128::MAX]).to_f64(),
        2.0 * i128::MAX as f64
    );
}

#[test]
fn a_tree_folds_what_a_list_would() {
    let mut seed = 7_u64;
    let mut below = |limit: i64| {
        seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33).cast_signed() % limit
    };
    for lateness in [1, 50, 20_000] {
        let mut tree = tarn_windows::Tree::<u64>::default();
        let mut list = Vec::new();
        for now in 0..6000 {
            let time = now - below(lateness);
            let weight = below(1000).cast_unsigned();
            tree.insert(time, weight);
            list.push((time, weight));
            if below(500) == 0 {
                let cutoff = now - below(3000);
                let mut drained = 0;
                tree.drain_before(cutoff, &mut |weight| drained += weight);
                assert_eq!(
                    drained,
                    list.extract_if(.., |(time, _)| *time < cutoff)
                        .map(|(_, weight)| weight)
                        .sum::<u64>()
                );
            }
            let start = now - below(4000);
            let frame = tarn_windows::Frame {
                start,
                end: start + below(4000),
            };
            let inside = list
                .iter()
                .filter(|(time, _)| (frame.start..frame.end).contains(time));
            assert_eq!(
                tree.fold(frame),
                inside.map(|(_, weight)| *weight).reduce(|a, b| a + b)
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn window_ends_are_those_whose_window_holds_an_event(
        events in prop::collection::vec((0..KEYS, -60..60_i64, 0..25_i64), 0..20),
        period in 1..12_i64,
        steps in (-20..5_i64, 0..20_i64),
    ) {
        let grid = Grid { period, offset: period / 2 };
        let ends = grid.offset + steps.0 * period..=grid.offset + steps.1 * period;
        let (keys, times): (Vec<u32>, Vec<i64>) = events.iter().map(|e| (e.0, e.1)).unzip();
        let (timeline, order) = Timeline::new(&keys, &times, KEYS as usize);
        let event = |position: usize| events[order[position] as usize];
        let mut found = Vec::new();
        for (position, run) in timeline.window_ends(grid, ends.clone(), |at| event(at).2) {
            found.extend(run.step_by(period as usize).map(|end| (event(position).0, end)));
        }

        let mut expected = Vec::new();
        for key in 0..KEYS {
            for end in ends.clone().step_by(period as usize) {
                if events.iter().any(|e| e.0 == key && (end - e.2..end).contains(&e.1)) {
                    expected.push((key, end));
                }
            }
        }
        prop_assert_eq!(found, expected);
    }
}
