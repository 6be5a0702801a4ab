//! `\plot`: two columns of the last result as a scatter plot.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tarn_engine::arrow::array::{ArrayRef, AsArray, RecordBatch};
use tarn_engine::arrow::compute::{cast, filter_record_batch};
use tarn_engine::arrow::datatypes::{DataType, Float64Type};
use tarn_engine::arrow::util::display::array_value_to_string;
use tarn_engine::column_index;

use crate::output::printable;

/// About the most rows of a result that are kept for plotting.
const MOST_ROWS: usize = 20_000;
const HEIGHT: usize = 22;
const MAX_WIDTH: usize = 100;
/// Each group has its survives mark too, so that a plot can be read without colour.
const MARKS: [(char, u8); 12] = [
    ('o', 31),
    ('x', 32),
    ('+', 34),
    ('#', 33),
    ('*', 35),
    ('@', 36),
    ('%', 91),
    ('=', 92),
    ('v', 94),
    ('s', 93),
    ('z', 95),
    ('w', 96),
];

/// A sample of a result's rows, which is halved whenever it grows too large. A hash of the row
/// number chooses the rows, since a fixed stride could coincide with a pattern in them.
#[derive(Default)]
pub struct Sample {
    /// The sampled rows, and for each the number of halvings that it survives.
    batches: Vec<(RecordBatch, Vec<u32>)>,
    /// How many rows the result has had so far.
    seen: usize,
    halvings: u32,
}

impl Sample {
    /// Samples the next batch of the result.
    pub fn add(&mut self, batch: &RecordBatch) {
        let lives = |row: usize| {
            BuildHasherDefault::<DefaultHasher>::default()
                .hash_one(row)
                .trailing_zeros()
        };
        self.keep(
            batch,
            (self.seen..self.seen + batch.num_rows())
                .map(lives)
                .collect(),
        );
        self.seen += batch.num_rows();
        while self.seen >> self.halvings > MOST_ROWS {
            self.halvings += 1;
            for (batch, lives) in std::mem::take(&mut self.batches) {
                self.keep(&batch, lives);
            }
        }
    }

    /// Keeps the rows of `batch` that survive the halvings so far.
    fn keep(&mut self, batch: &RecordBatch, mut lives: Vec<u32>) {
        let kept = filter_record_batch(
            batch,
            &lives
                .iter()
                .map(|&survives| Some(survives >= self.halvings))
                .collect(),
        );
        lives.retain(|&survives| survives >= self.halvings);
        if let Ok(kept) = kept
            && !lives.is_empty()
        {
            self.batches.push((kept, lives));
        }
    }

    /// The indexes of the columns for x, y and colour. By default, those are the first two numeric
    /// columns that are not ids, and `cluster_id` if there is one.
    fn choose(&self, names: &str) -> Result<Vec<usize>, String> {
        let schema = self
            .batches
            .first()
            .ok_or("the last result has no rows to plot")?
            .0
            .schema();
        let named = names
            .split([' ', ','])
            .filter(|name| !name.is_empty())
            .map(|name| column_index(&schema, name));
        let mut chosen = named
            .collect::<Result<Vec<_>, _>>()
            .map_err(|error| error.to_string())?;
        let is_number = |&index: &usize| schema.field(index).data_type().is_numeric();
        if chosen.is_empty() {
            let is_id = |index: &usize| {
                format!("_{}", schema.field(*index).name().to_lowercase()).ends_with("_id")
            };
            chosen.extend(
                (0..schema.fields().len())
                    .filter(|index| is_number(index) && !is_id(index))
                    .take(2),
            );
        }
        if !(2..=3).contains(&chosen.len()) || !chosen[..2].iter().all(is_number) {
            return Err(
                "\\plot takes two columns of numbers, and may take a third for the colour".into(),
            );
        }
        if chosen.len() == 2
            && let Ok(cluster_id) = column_index(&schema, "cluster_id")
        {
            chosen.push(cluster_id);
        }
        Ok(chosen)
    }

    /// The finite points of each group. Shorter labels come first, which orders whole numbers.
    fn groups(&self, chosen: &[usize]) -> BTreeMap<(usize, String), Vec<[f64; 2]>> {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let numbers = |column: &ArrayRef| {
            cast(column, &DataType::Float64).map_or(Vec::new(), |floats| {
                floats.as_primitive::<Float64Type>().iter().collect()
            })
        };
        for (batch, _) in &self.batches {
            for (row, point) in numbers(batch.column(chosen[0]))
                .into_iter()
                .zip(numbers(batch.column(chosen[1])))
                .enumerate()
            {
                let (Some(x), Some(y)) = point else { continue };
                let label = chosen
                    .get(2)
                    .and_then(|&column| array_value_to_string(batch.column(column), row).ok())
                    .unwrap_or_default();
                if x.is_finite() && y.is_finite() {
                    groups.entry((label.len(), label)).or_default().push([x, y]);
                }
            }
        }
        groups
    }

    /// Draws the columns in `names` for a terminal of `width` columns.
    pub fn plot(&self, names: &str, width: u16, coloured: bool) -> Result<String, String> {
        let chosen = self.choose(names)?;
        let groups = self.groups(&chosen);
        let schema = self.batches[0].0.schema();
        let name = |axis: usize| printable(schema.field(chosen[axis]).name());
        let bounds = |axis: usize| {
            groups
                .values()
                .flatten()
                .map(|point| (point[axis], point[axis]))
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
        };
        let (x_range, y_range) = bounds(0).zip(bounds(1)).ok_or("no row has both numbers")?;
        let width = usize::from(width).saturating_sub(14).clamp(20, MAX_WIDTH);

        // Scale a value to a cell. The halves keep the differences from overflowing.
        let cell_of = |value: f64, (low, high): (f64, f64), cells: usize| {
            ((value / 2.0 - low / 2.0) / (high / 2.0 - low / 2.0) * (cells - 1) as f64).round()
                as usize
        };

        // A cell shows the group that has the most points in it.
        let mut grid = vec![vec![(0, 0); width]; HEIGHT];
        for (group, points) in groups.values().enumerate() {
            let mut counts: BTreeMap<_, usize> = BTreeMap::new();
            for [x, y] in points {
                let row = cell_of(*y, y_range, HEIGHT);
                let column = cell_of(*x, x_range, width);
                *counts.entry((row, column)).or_default() += 1;
            }
            for ((row, column), count) in counts {
                grid[row][column] = grid[row][column].max((count, group));
            }
        }

        // Draw the grid from the top down, with the y axis on its left and the x axis below.
        let mark = |group: usize| match MARKS[group % MARKS.len()] {
            (mark, colour) if coloured => format!("\x1b[{colour}m{mark}\x1b[0m"),
            (mark, _) => mark.into(),
        };
        let mut lines = vec![format!("{:>11}", name(1))];
        for (row, cells) in grid.iter().enumerate().rev() {
            let tick = [(0, y_range.0), (HEIGHT - 1, y_range.1)]
                .into_iter()
                .find(|(at, _)| *at == row)
                .map_or(String::new(), |(_, value)| short(value));
            let cells: String = cells
                .iter()
                .map(|&(count, group)| if count > 0 { mark(group) } else { " ".into() })
                .collect();
            lines.push(format!("{tick:>11} │{}", cells.trim_end()));
        }
        lines.push(format!("{:12}└{}", "", "─".repeat(width)));
        lines.push(format!(
            "{:13}{:<10}{:^middle$}{:>10}",
            "",
            short(x_range.0),
            name(0),
            short(x_range.1),
            middle = width - 20
        ));

        // Add the legend, and the sampling rate if rows were left out.
        if chosen.len() == 3 {
            let label = |text: &str| {
                if text.is_empty() {
                    "NULL".into()
                } else {
                    printable(text).into_owned()
                }
            };
            let legend = groups
                .keys()
                .take(MARKS.len())
                .enumerate()
                .map(|(group, (_, text))| format!("  {} {}", mark(group), label(text)));
            lines.push(format!(
                "{}:{}{}",
                name(2),
                legend.collect::<String>(),
                if groups.len() > MARKS.len() {
                    "  and more, whose marks repeat"
                } else {
                    ""
                }
            ));
        }
        if self.halvings > 0 {
            lines.push(format!(
                "one in {} of {} rows",
                1_usize << self.halvings,
                self.seen
            ));
        }
        Ok(lines.join("\n"))
    }
}

/// A number in ten characters or so.
fn short(value: f64) -> String {
    if value == 0.0 || (0.01..1e7).contains(&value.abs()) {
        ((value * 100.0).round() / 100.0).to_string()
    } else {
        format!("{value:.2e}")
    }
}
