//! DBSCAN, without lists of neighbours.
//!
//! A *core* point has enough neighbours. Core points that are neighbours share a cluster, and any
//! other point joins a cluster that it has a core neighbour in. Each of those three steps compares a
//! leaf of the tree with the nodes near it, and ends as soon as its answer is known. So a large
//! radius costs no more than a small one.

mod tree;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use self::tree::{LEAF, Mask, Node, Tree, lanes};
use crate::Error;
use crate::options::Stop;
use crate::points::each_chunk;

/// The leaves of one parallel task.
const TASK: usize = 16;

/// Labels each of the row-major points with its cluster, or with `None` if it is noise. Clusters are
/// numbered in the order of their first core points.
/// A point is its own neighbour, as is one at exactly `radius`. A point between two clusters
/// gets the lower label.
pub fn dbscan(
    values: &[f64],
    dims: usize,
    radius: f64,
    min_points: usize,
    stop: Stop,
) -> Result<Vec<Option<u32>>, Error> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    let tree = Tree::new(values, dims);
    let search = Search {
        tree: &tree,
        limit: radius * radius,
        stop,
    };
    let cores = search.each_leaf(
        #[inline(always)]
        |leaf| search.cores(leaf, min_points),
    )?;

    let clusters = Clusters::new(&tree, cores);
    search.each_leaf(
        #[inline(always)]
        |leaf| search.connect_within(leaf, &clusters),
    )?;
    search.each_leaf(
        #[inline(always)]
        |leaf| search.connect(leaf, &clusters),
    )?;

    let by_position = search.each_leaf(
        #[inline(always)]
        |leaf| search.labels(leaf, &clusters),
    )?;
    let mut labels = vec![None; tree.points.len()];
    let mut is_root = vec![false; tree.points.len()];
    for (&point, &label) in tree.points.iter().zip(by_position.as_flattened()) {
        labels[point as usize] = (label != u32::MAX).then_some(label);
        is_root[point as usize] = label == point;
    }
    let mut roots = 0;
    let roots_before = Vec::from_iter(is_root.into_iter().map(|is_root| {
        roots += u32::from(is_root);
        roots - u32::from(is_root)
    }));
    labels
        .iter_mut()
        .flatten()
        .for_each(|label| *label = roots_before[*label as usize]);
    Ok(labels)
}

struct Search<'a> {
    tree: &'a Tree,
    /// The square of the radius.
    limit: f64,
    stop: Stop<'a>,
}

impl Search<'_> {
    #[inline(always)]
    fn each_leaf<R: Send>(&self, work: impl Fn(&Node) -> R + Sync) -> Result<Vec<R>, Error> {
        let parts = each_chunk(
            self.tree.leaves.chunks(TASK),
            #[inline(always)]
            |leaves| {
                let mut results = Vec::with_capacity(leaves.len());
                for leaf in leaves {
                    if (self.stop)() {
                        return Err(Error::Stopped);
                    }
                    results.push(work(leaf));
                }
                Ok(results)
            },
        );
        let parts = parts.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(parts.into_iter().flatten().collect())
    }

    /// Calls `visit` with each node that may have a neighbour of a point of `leaf`, and with whether
    /// all its points are. Its children follow if `visit` returns true.
    #[inline(always)]
    fn each_near(&self, leaf: &Node, mut visit: impl FnMut(&Node, bool) -> bool) {
        let mut waiting = vec![self.tree.root()];
        while let Some(node) = waiting.pop() {
            let (least, greatest) = self.tree.distances(leaf, &node);
            if least <= self.limit
                && visit(&node, greatest <= self.limit)
                && let Some([low, high]) = node.children()
            {
                // The side of `leaf` comes first, since it most likely settles the question.
                waiting.extend(if leaf.leaves.start < high.leaves.start {
                    [high, low]
                } else {
                    [low, high]
                });
            }
        }
    }

    fn all_points(&self, leaf: &Node) -> Mask {
        Mask::MAX >> (LEAF - self.tree.positions(leaf).len())
    }

    /// The core points of `leaf`.
    #[inline(always)]
    fn cores(&self, leaf: &Node, min_points: usize) -> Mask {
        let mut counts = [0; LEAF];
        let mut undecided = self.all_points(leaf);
        self.each_near(
            leaf,
            #[inline(always)]
            |node, is_within| {
                if !is_within && node.leaves.len() > 1 {
                    return undecided != 0;
                }
                for lane in lanes(undecided) {
                    counts[lane] += match is_within {
                        true => self.tree.positions(node).len(),
                        false => self
                            .tree
                            .neighbours(leaf, lane, node, self.limit)
                            .count_ones() as usize,
                    };
                    undecided &= !(Mask::from(counts[lane] >= min_points) << lane);
                }
                false
            },
        );
        self.all_points(leaf) & !undecided
    }

    /// Unites the core points of `leaf` that are linked through its own points.
    #[inline(always)]
    fn connect_within(&self, leaf: &Node, clusters: &Clusters) {
        let mut unreached = clusters.cores_of(leaf);
        while let Some(first) = lanes(unreached).next() {
            let mut frontier: Mask = 1 << first;
            unreached &= !frontier;
            while let Some(lane) = lanes(frontier).next() {
                clusters.unite(clusters.point(leaf, first), clusters.point(leaf, lane));
                let reached = match unreached {
                    0 => 0,
                    _ => self.tree.neighbours(leaf, lane, leaf, self.limit) & unreached,
                };
                frontier = (frontier | reached) & !(1 << lane);
                unreached &= !reached;
            }
        }
    }

    /// Unites the core points of `leaf` with their core neighbours in the leaves before it.
    #[inline(always)]
    fn connect(&self, leaf: &Node, clusters: &Clusters) {
        let cores = clusters.cores_of(leaf);
        if cores == 0 {
            return;
        }
        self.each_near(
            leaf,
            #[inline(always)]
            |node, _| {
                if node.leaves.start >= leaf.leaves.start
                    || clusters.first_cores[node.number].is_none()
                {
                    return false;
                }
                let roots = clusters.only_root(leaf).zip(clusters.only_root(node));
                if roots.is_some_and(|(own, other)| own == other) {
                    return false;
                }
                if node.leaves.len() > 1 {
                    return true;
                }
                for lane in lanes(cores) {
                    let near = self.tree.neighbours(leaf, lane, node, self.limit)
                        & clusters.cores_of(node);
                    for other in lanes(near) {
                        clusters.unite(clusters.point(leaf, lane), clusters.point(node, other));
                        // One link is enough between two leaves that each are one cluster.
                        if roots.is_some() {
                            return false;
                        }
                    }
                }
                false
            },
        );
    }

    /// The root of the cluster of each point of `leaf`, or the greatest number for noise.
    #[inline(always)]
    fn labels(&self, leaf: &Node, clusters: &Clusters) -> [u32; LEAF] {
        let mut labels = [u32::MAX; LEAF];
        for lane in lanes(clusters.cores_of(leaf)) {
            labels[lane] = clusters.root(clusters.point(leaf, lane));
        }
        let others = self.all_points(leaf) & !clusters.cores_of(leaf);
        self.each_near(
            leaf,
            #[inline(always)]
            |node, _| {
                let may_matter = others != 0 && clusters.first_cores[node.number].is_some();
                for lane in lanes(others).filter(|_| may_matter && node.leaves.len() == 1) {
                    let near = self.tree.neighbours(leaf, lane, node, self.limit)
                        & clusters.cores_of(node);
                    let roots = lanes(near).map(|other| clusters.root(clusters.point(node, other)));
                    labels[lane] = roots.fold(labels[lane], u32::min);
                }
                may_matter
            },
        );
        labels
    }
}

/// The clusters of the core points, as a union-find forest that threads share. The root of a cluster
/// is its first point, whatever the order of the unions.
struct Clusters<'a> {
    tree: &'a Tree,
    /// The core points of each leaf.
    cores: Vec<Mask>,
    parents: Vec<AtomicU32>,
    /// A core point of each node that has one.
    first_cores: Vec<Option<u32>>,
    /// Whether all core points of a node are known to be in one cluster. That never stops being true.
    is_united: Vec<AtomicBool>,
}

impl<'a> Clusters<'a> {
    fn new(tree: &'a Tree, cores: Vec<Mask>) -> Self {
        let nodes = 2 * tree.leaves.len() - 1;
        let mut clusters = Self {
            tree,
            cores,
            parents: (0..tree.points.len() as u32).map(AtomicU32::new).collect(),
            first_cores: vec![None; nodes],
            is_united: (0..nodes).map(|_| AtomicBool::new(false)).collect(),
        };
        clusters.find_first_core(&tree.root());
        clusters
    }

    fn find_first_core(&mut self, node: &Node) -> Option<u32> {
        self.first_cores[node.number] = match node.children() {
            Some([low, high]) => self.find_first_core(&low).or(self.find_first_core(&high)),
            None => lanes(self.cores_of(node))
                .next()
                .map(|lane| self.point(node, lane)),
        };
        self.first_cores[node.number]
    }

    fn cores_of(&self, leaf: &Node) -> Mask {
        self.cores[leaf.leaves.start]
    }

    fn point(&self, leaf: &Node, lane: usize) -> u32 {
        self.tree.points[leaf.leaves.start * LEAF + lane]
    }

    /// Finds a point's root, and halves the path to it.
    fn root(&self, mut point: u32) -> u32 {
        loop {
            let parent = self.parents[point as usize].load(Relaxed);
            let grandparent = self.parents[parent as usize].load(Relaxed);
            if parent == grandparent {
                return parent;
            }
            self.parents[point as usize].store(grandparent, Relaxed);
            point = grandparent;
        }
    }

    fn unite(&self, mut a: u32, mut b: u32) {
        // The exchange fails if another thread has given the later root a parent first.
        loop {
            (a, b) = (self.root(a), self.root(b));
            let later = a.max(b);
            if a == b
                || self.parents[later as usize]
                    .compare_exchange(later, a.min(b), Relaxed, Relaxed)
                    .is_ok()
            {
                return;
            }
        }
    }

    /// The root of a node's core points, if they are known to have only one. A node finds that out
    /// from its children, which have found it out at earlier calls.
    fn only_root(&self, node: &Node) -> Option<u32> {
        let root = self.root(self.first_cores[node.number]?);
        let is_united = &self.is_united[node.number];
        if !is_united.load(Relaxed) {
            let is_under_root = |child: &Node| {
                self.first_cores[child.number].is_none_or(|core| {
                    self.is_united[child.number].load(Relaxed) && self.root(core) == root
                })
            };
            let is_one = match node.children() {
                Some(children) => children.iter().all(is_under_root),
                None => {
                    lanes(self.cores_of(node)).all(|lane| self.root(self.point(node, lane)) == root)
                }
            };
            is_one.then(|| is_united.store(true, Relaxed))?;
        }
        Some(root)
    }
}
