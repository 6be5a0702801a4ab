//! Holds the kernel to slow, obvious versions of what it promises.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tarn_kmeans::{Error, KMeansOptions, cluster};

type Rows = Vec<Vec<f64>>;

fn run(rows: &Rows, options: &KMeansOptions) -> Vec<u32> {
    let columns: Rows = (0..rows[0].len())
        .map(|dim| rows.iter().map(|row| row[dim]).collect())
        .collect();
    cluster(
        &columns.iter().map(Vec::as_slice).collect::<Vec<_>>(),
        options,
        &|| false,
    )
    .unwrap()
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(x, y)| (x - y) * (x - y)).sum()
}

fn centroids(rows: &Rows, labels: &[u32]) -> Rows {
    let clusters = (0..=*labels.iter().max().unwrap()).map(|cluster| {
        let members: Vec<_> = rows
            .iter()
            .zip(labels)
            .filter(|(_, label)| **label == cluster)
            .collect();
        (0..rows[0].len())
            .map(|dim| members.iter().map(|(row, _)| row[dim]).sum::<f64>() / members.len() as f64)
            .collect()
    });
    clusters.collect()
}

fn error(rows: &Rows, labels: &[u32]) -> f64 {
    let centroids = centroids(rows, labels);
    rows.iter()
        .zip(labels)
        .map(|(row, &label)| distance(row, &centroids[label as usize]))
        .sum()
}

/// The least error over every assignment of the rows to `k` clusters.
fn brute_force(rows: &Rows, k: u32) -> f64 {
    let labels = |code: u32| {
        (0..rows.len() as u32)
            .map(|row| code / k.pow(row) % k)
            .collect::<Vec<_>>()
    };
    (0..k.pow(rows.len() as u32))
        .map(|code| error(rows, &labels(code)))
        .fold(f64::INFINITY, f64::min)
}

/// Textbook Lloyd's algorithm from the given centres.
fn plain_lloyd(rows: &Rows, mut centres: Rows) -> f64 {
    let mut labels = Vec::new();
    for _ in 0..30 {
        let nearest = |row: &Vec<f64>| {
            (0..centres.len())
                .min_by(|&a, &b| distance(row, &centres[a]).total_cmp(&distance(row, &centres[b])))
        };
        labels = rows
            .iter()
            .map(|row| nearest(row).unwrap() as u32)
            .collect();
        centres = centroids(rows, &labels);
    }
    error(rows, &labels)
}

/// `count` rows spread evenly over unit boxes around `centres`.
fn around(centres: &Rows, count: usize, mut state: u64) -> Rows {
    let mut noise = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (state >> 11) as f64 / (1_u64 << 53) as f64 - 0.5
    };
    (0..count)
        .map(|row| {
            centres[row % centres.len()]
                .iter()
                .map(|x| x + noise())
                .collect()
        })
        .collect()
}

fn grid_rows(count: std::ops::Range<usize>) -> impl Strategy<Value = Rows> {
    (1..4_usize).prop_flat_map(move |dims| {
        prop::collection::vec(
            prop::collection::vec((-9..9).prop_map(f64::from), dims),
            count.clone(),
        )
    })
}

fn centres() -> impl Strategy<Value = Rows> {
    (1..20_usize)
        .prop_flat_map(|dims| prop::collection::vec(prop::collection::vec(-2.0..2.0, dims), 2..12))
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn tiny_inputs_get_the_best_partition(rows in grid_rows(1..8), k in 1..4_u32) {
        let labels = run(&rows, &KMeansOptions::new(k as usize));
        prop_assert!(error(&rows, &labels) <= brute_force(&rows, k) + 1e-9);
    }

    #[test]
    fn rows_go_to_the_nearest_of_k_ordered_centroids(rows in grid_rows(1..120), k in 0..20_usize) {
        let labels = run(&rows, &KMeansOptions::new(k));
        let centroids = centroids(&rows, &labels);
        let distinct = (0..rows.len()).filter(|&row| !rows[..row].contains(&rows[row])).count();
        prop_assert_eq!(centroids.len(), k.clamp(1, distinct));
        prop_assert!(centroids.is_sorted_by(|a, b| a < b), "{centroids:?}");
        for (row, &label) in rows.iter().zip(&labels) {
            let assigned = distance(row, &centroids[label as usize]);
            prop_assert!(centroids.iter().all(|other| assigned <= distance(row, other) + 1e-9));
        }
    }

    #[test]
    fn an_offset_or_a_standardized_unit_changes_no_error(
        rows in grid_rows(2..8),
        standardize: bool
    ) {
        let options = KMeansOptions { standardize, ..KMeansOptions::new(2) };
        let unit = if standardize { 1024.0 } else { 1.0 };
        let mut moved = rows.clone();
        moved.iter_mut().for_each(|row| row[0] = row[0] * unit + 1.7e12);
        let deviation = |dim: usize| {
            let column: Rows = rows.iter().map(|row| vec![row[dim]]).collect();
            if standardize { error(&column, &vec![0; rows.len()]).sqrt().max(1e-9) } else { 1.0 }
        };
        let scaled: Rows = rows
            .iter()
            .map(|row| row.iter().enumerate().map(|(dim, x)| x / deviation(dim)).collect())
            .collect();
        prop_assert!(error(&scaled, &run(&moved, &options)) <= brute_force(&scaled, 2) + 1e-6);
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn sampling_matches_lloyd_from_the_true_centres(
        centres in centres(),
        count in 9_000..90_000_usize,
        seed: u64
    ) {
        let rows = around(&centres, count, seed);
        let labels = run(&rows, &KMeansOptions::new(centres.len()));
        prop_assert!(error(&rows, &labels) <= 1.001 * plain_lloyd(&rows, centres));
    }

    #[test]
    fn row_order_and_threads_change_nothing(
        centres in centres(),
        count in 50..40_000_usize,
        standardize: bool
    ) {
        let options = KMeansOptions { standardize, ..KMeansOptions::new(centres.len() + 1) };
        let on = |threads, rows: &Rows| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| run(rows, &options))
        };
        let mut rows = around(&centres, count, 7);
        let mut forward = on(1, &rows);
        rows.reverse();
        forward.reverse();
        prop_assert!(forward == on(3, &rows));
    }
}

#[test]
fn far_outliers_of_every_scale_get_clusters_and_cost_the_rest_nothing() {
    let mut rows = around(&vec![vec![0.0, 0.0], vec![3.0, 0.0]], 100_000, 1);
    rows.extend([vec![-1e18, 0.0], vec![1e3, 0.0], vec![1e9, 0.0]]);
    let labels = run(&rows, &KMeansOptions::new(5));
    assert_eq!(labels[100_000..], [0, 3, 4]);
    assert!(labels[..100_000].chunks(2).all(|pair| pair == [1, 2]));
}

#[test]
fn the_largest_and_smallest_numbers_cluster() {
    for unit in [1e308, 1e-300] {
        let rows = [-1.0, 1.0, -0.9, 0.9].map(|x| vec![x * unit]).to_vec();
        assert_eq!(run(&rows, &KMeansOptions::new(2)), [0, 1, 0, 1]);
    }
}

#[test]
fn bad_input_and_a_stop_are_errors() {
    let options = KMeansOptions::new(2);
    assert_eq!(
        cluster(&[&[1.0], &[f64::NAN]], &options, &|| false),
        Err(Error::NotFinite(1))
    );
    assert_eq!(
        cluster(&[&[1.0], &[]], &options, &|| false),
        Err(Error::Shape)
    );
    assert_eq!(
        cluster(&[&[1.0, 2.0, 3.0]], &options, &|| true),
        Err(Error::Stopped)
    );
    assert_eq!(cluster(&[&[]], &options, &|| false), Ok(vec![]));
}

#[test]
fn many_wide_clusters_are_all_found_at_any_thread_count() {
    for seed in 0..3 {
        let centres = around(&vec![vec![0.0; 48]], 100, seed);
        let mut rows = around(&centres, 12_000, seed + 10);
        let truth = Vec::from_iter((0..12_000).map(|row| row % 100));
        let on = |threads, rows: &Rows| {
            let pool = rayon::ThreadPoolBuilder::new()
                .num_threads(threads)
                .build()
                .unwrap();
            pool.install(|| run(rows, &KMeansOptions::new(100)))
        };
        let mut labels = on(1, &rows);
        assert!(error(&rows, &labels) <= 1.001 * error(&rows, &truth));

        let centroids = centroids(&rows, &labels);
        for (row, &label) in rows.iter().zip(&labels) {
            let assigned = distance(row, &centroids[label as usize]);
            assert!(
                centroids
                    .iter()
                    .all(|other| assigned <= distance(row, other) + 1e-4)
            );
        }
        rows.reverse();
        labels.reverse();
        assert!(labels == on(3, &rows));
    }
}
