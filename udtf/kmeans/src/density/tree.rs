//! A k-d tree whose leaves are compared with each other as wholes.

use std::ops::Range;

/// The points of a leaf, with a bit for each.
pub type Mask = u32;
/// The number of points in each leaf but the last.
pub const LEAF: usize = Mask::BITS as usize;
/// A part with fewer points is not worth a task of its own.
const PARALLEL: usize = 8192;

/// Some consecutive leaves. Nodes are numbered in pre-order.
#[derive(Clone)]
pub struct Node {
    pub number: usize,
    pub leaves: Range<usize>,
}

impl Node {
    /// Its two halves, unless it is a leaf.
    pub fn children(&self) -> Option<[Self; 2]> {
        let Range { start, end } = self.leaves;
        let middle = start.midpoint(end);
        (end - start > 1).then(|| {
            [(1, start..middle), (2 * (middle - start), middle..end)].map(|(skipped, leaves)| {
                Self {
                    number: self.number + skipped,
                    leaves,
                }
            })
        })
    }
}

pub struct Tree {
    dims: usize,
    /// The point at each position. Leaf n has the positions from n times [`LEAF`] on.
    pub points: Vec<u32>,
    /// For each leaf and dimension, the coordinates of its points. Spare places hold NaN.
    columns: Vec<[f64; LEAF]>,
    /// For each node and dimension, the least and the greatest coordinate.
    boxes: Vec<[f64; 2]>,
    pub leaves: Vec<Node>,
}

impl Tree {
    /// Indexes at least one point. `values` are row-major.
    pub fn new(values: &[f64], dims: usize) -> Self {
        let mut keyed = Vec::from_iter((0..(values.len() / dims) as u32).map(|point| (0.0, point)));
        let leaves = keyed.len().div_ceil(LEAF);
        partition(&mut keyed, values, dims);
        let mut tree = Self {
            dims,
            points: keyed.into_iter().map(|(_, point)| point).collect(),
            columns: vec![[f64::NAN; LEAF]; leaves * dims],
            boxes: vec![[0.0; 2]; (2 * leaves - 1) * dims],
            leaves: Vec::with_capacity(leaves),
        };
        for (position, &point) in tree.points.iter().enumerate() {
            let columns = &mut tree.columns[position / LEAF * dims..];
            for (column, &x) in columns
                .iter_mut()
                .zip(&values[point as usize * dims..][..dims])
            {
                column[position % LEAF] = x;
            }
        }
        tree.add_boxes(&tree.root());
        tree
    }

    pub fn root(&self) -> Node {
        Node {
            number: 0,
            leaves: 0..self.points.len().div_ceil(LEAF),
        }
    }

    /// The positions of a node's points.
    pub fn positions(&self, node: &Node) -> Range<usize> {
        node.leaves.start * LEAF..self.points.len().min(node.leaves.end * LEAF)
    }

    fn add_boxes(&mut self, node: &Node) {
        let children = node.children();
        match &children {
            Some(children) => children.iter().for_each(|child| self.add_boxes(child)),
            None => self.leaves.push(node.clone()),
        }
        for dim in 0..self.dims {
            let join =
                |[low, high]: [f64; 2], other: [f64; 2]| [low.min(other[0]), high.max(other[1])];
            self.boxes[node.number * self.dims + dim] = match &children {
                Some([a, b]) => join(self.bounds(a)[dim], self.bounds(b)[dim]),
                None => self.columns(node)[dim]
                    .iter()
                    .fold([f64::NAN; 2], |all, &x| join(all, [x; 2])),
            };
        }
    }

    #[inline(always)]
    fn bounds(&self, node: &Node) -> &[[f64; 2]] {
        &self.boxes[node.number * self.dims..][..self.dims]
    }

    #[inline(always)]
    fn columns(&self, leaf: &Node) -> &[[f64; LEAF]] {
        &self.columns[leaf.leaves.start * self.dims..][..self.dims]
    }

    /// The least and the greatest squared distance between points of two nodes. They are summed as
    /// [`Self::neighbours`] sums, so rounding cannot make the two disagree.
    #[inline(always)]
    pub fn distances(&self, a: &Node, b: &Node) -> (f64, f64) {
        let mut least = 0.0;
        let mut greatest = 0.0;
        for (a, b) in self.bounds(a).iter().zip(self.bounds(b)) {
            let gap = (a[0] - b[1]).max(b[0] - a[1]).max(0.0);
            let reach = (a[1] - b[0]).max(b[1] - a[0]);
            least += gap * gap;
            greatest += reach * reach;
        }
        (least, greatest)
    }

    /// The points of `other` within the squared distance `limit` of the point at `lane` of `leaf`.
    #[inline(always)]
    pub fn neighbours(&self, leaf: &Node, lane: usize, other: &Node, limit: f64) -> Mask {
        let mut sums = [0.0; LEAF];
        for (own, column) in self.columns(leaf).iter().zip(self.columns(other)) {
            let x = own[lane];
            sums.iter_mut()
                .zip(column)
                .for_each(|(sum, y)| *sum += (x - y) * (x - y));
        }
        (0..LEAF).fold(0, |mask, lane| {
            mask | Mask::from(sums[lane] <= limit) << lane
        })
    }
}

/// Orders points so that each node has those on one side of a plane. The floats are room to work in.
fn partition(points: &mut [(f64, u32)], values: &[f64], dims: usize) {
    let middle = points.len().div_ceil(LEAF) / 2 * LEAF;
    if middle == 0 {
        return;
    }

    // Split along the dimension in which a few of the points lie furthest apart.
    let coordinate = |point: u32, dim: usize| values[point as usize * dims + dim];
    let spread = |dim: usize| {
        let sample = points
            .iter()
            .step_by(points.len() / 16)
            .map(|&(_, point)| coordinate(point, dim));
        let (low, high) = sample.fold((f64::MAX, f64::MIN), |(low, high), x| {
            (low.min(x), high.max(x))
        });
        (high - low, dim)
    };
    let (_, dim) = (0..dims)
        .map(spread)
        .fold((0.0, 0), |a, b| if b.0 > a.0 { b } else { a });
    points
        .iter_mut()
        .for_each(|(key, point)| *key = coordinate(*point, dim));
    points.select_nth_unstable_by(middle, |a, b| a.0.total_cmp(&b.0));

    let (low, high) = points.split_at_mut(middle);
    if middle < PARALLEL {
        partition(low, values, dims);
        partition(high, values, dims);
    } else {
        rayon::join(
            || partition(low, values, dims),
            || partition(high, values, dims),
        );
    }
}

/// The lanes whose bits are set.
#[inline(always)]
pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}
