//! Holds DBSCAN to the textbook's algorithm, which compares all pairs.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tarn_kmeans::{Error, dbscan};

fn textbook(values: &[f64], dims: usize, radius: f64, min_points: usize) -> Vec<Option<u32>> {
    let points = Vec::from_iter(values.chunks(dims));
    let neighbours = |point: usize| {
        let squares = |other: usize| {
            points[point]
                .iter()
                .zip(points[other])
                .map(|(x, y)| (x - y) * (x - y))
        };
        Vec::from_iter(
            (0..points.len()).filter(|&other| squares(other).sum::<f64>() <= radius * radius),
        )
    };
    let neighbours = Vec::from_iter((0..points.len()).map(neighbours));
    let mut labels: Vec<Option<u32>> = vec![None; points.len()];
    for first in (0..points.len()).filter(|&point| neighbours[point].len() >= min_points) {
        let mut waiting = vec![first];
        let cluster = labels.iter().flatten().max().map_or(0, |last| last + 1);
        while let Some(point) = waiting.pop() {
            if labels[point].is_none() {
                labels[point] = Some(cluster);
                if neighbours[point].len() >= min_points {
                    waiting.extend(&neighbours[point]);
                }
            }
        }
    }
    labels
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// On a grid, many points are equal, or exactly the radius apart.
    #[test]
    fn labels_are_the_textbooks(
        values in prop::collection::vec((-40..40_i32).prop_map(|x| f64::from(x * x.abs() / 16)), 0..2400),
        dims in 1..5_usize,
        radius in prop_oneof![1..6_u8, 1..200_u8],
        min_points in prop_oneof![1..6_usize, 1..90_usize],
    ) {
        let values = &values[..values.len() / dims * dims];
        let found = dbscan(values, dims, f64::from(radius), min_points, &|| false).unwrap();
        prop_assert_eq!(found, textbook(values, dims, f64::from(radius), min_points));
    }
}

#[test]
fn a_stop_is_an_error() {
    assert_eq!(dbscan(&[1.0], 1, 1.0, 1, &|| true), Err(Error::Stopped));
}
