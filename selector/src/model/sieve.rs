//! A forest cut down to one device, one set of labels and up to 32 candidates, which go down each tree together.
//!
//! A set of candidates is a bit mask, and so is a split: it holds those that go right. The sums are the very integers
//! that [`Forest::predict`] adds up.

use std::collections::HashMap;

use super::features::Varies;
use super::forest::{Forest, Step};

/// One bit for each candidate.
pub type Lanes = u32;
pub const LANES: usize = Lanes::BITS as usize;

/// For each threshold, the candidates whose bin is above it.
pub type Above = [Lanes; 256];

/// Trees taken at a time: enough that their cache misses overlap, and few enough that the queues stay in the cache.
const BATCH: usize = 64;

/// The tables that every sieve has. Those of the features follow.
const LEAF: u16 = 0;
const FIXED: u16 = 1;
const FEATURES: u16 = 2;

/// Sends those in entry `test` of table `table` to the node after `left`. In a leaf, `left` is the value.
#[derive(Clone, Copy, Debug, Default)]
struct Node {
    table: u16,
    test: u16,
    left: u32,
}

/// Some candidates, and the node that they have reached.
#[derive(Clone, Copy, Debug, Default)]
struct Visit {
    node: u32,
    lanes: Lanes,
}

#[derive(Debug, Default)]
pub struct Sieve {
    /// The first splits that depend on the dims. Leaves that are reached without one are summed in `settled`.
    roots: Vec<Visit>,
    settled: [i64; LANES],
    nodes: Vec<Node>,
    /// The outcomes of the splits that depend on the candidate alone.
    fixed: Vec<Lanes>,
    features: usize,
}

impl Sieve {
    /// `bins` has a row for each candidate, at any dims. `None` if a split fits no table; the trainer makes none such.
    pub fn new(forest: &Forest, varies: &[Varies], bins: &[Vec<u8>]) -> Option<Self> {
        let mut sieve = Self { features: varies.len(), ..Self::default() };
        let everyone = Lanes::MAX.unbounded_shr(LANES.checked_sub(bins.len())? as u32);
        // Follows the splits that send everyone the same way whatever the dims.
        let descend = |tree: usize, mut place: usize, lanes: Lanes| loop {
            let step = forest.step(tree, place);
            let Step::Split { feature, set, left, .. } = step else { return (step, None) };
            let goes_right = |lane: &usize| set.contains(bins[*lane][feature]);
            let right = match varies[feature] {
                Varies { dims: true, .. } => return (step, None),
                Varies { candidate: true, .. } => members(lanes).filter(goes_right).map(|lane| 1 << lane).sum(),
                _ => lanes * Lanes::from(goes_right(&0)),
            };
            if right != 0 && right != lanes {
                return (step, Some(right));
            }
            place = left + usize::from(right != 0);
        };
        let (mut known, mut pending) = (HashMap::new(), Vec::new());
        for tree in 0..forest.trees() {
            pending.push((0, everyone, None));
            while let Some((place, lanes, slot)) = pending.pop() {
                let (step, right) = descend(tree, place, lanes);
                match (step, right, slot) {
                    (Step::Leaf(value), _, None) => {
                        members(lanes).for_each(|lane| sieve.settled[lane] += i64::from(value));
                    }
                    (Step::Leaf(value), _, Some(slot)) => {
                        sieve.nodes[slot] = Node { table: LEAF, test: 0, left: i32::from(value).cast_unsigned() };
                    }
                    (Step::Split { left, .. }, Some(right), None) => {
                        pending.extend([(left, lanes & !right, None), (left + 1, right, None)]);
                    }
                    (Step::Split { feature, threshold, left, .. }, _, _) => {
                        let (table, test) = match right {
                            Some(right) => (FIXED, sieve.entry_for(right, &mut known)?),
                            None => (u16::try_from(feature).ok()?.checked_add(FEATURES)?, threshold?.into()),
                        };
                        let slot = slot.or_else(|| sieve.add_root(lanes))?;
                        let child = sieve.nodes.len();
                        sieve.nodes.extend([Node::default(); 2]);
                        sieve.nodes[slot] = Node { table, test, left: u32::try_from(child + 1).ok()? - 1 };
                        let sides = right.map_or([lanes; 2], |right| [lanes & !right, right]);
                        pending.extend([(left, sides[0], Some(child)), (left + 1, sides[1], Some(child + 1))]);
                    }
                }
            }
        }
        sieve.nodes.shrink_to_fit();
        Some(sieve)
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    fn add_root(&mut self, lanes: Lanes) -> Option<usize> {
        self.roots.push(Visit { node: u32::try_from(self.nodes.len()).ok()?, lanes });
        self.nodes.push(Node::default());
        Some(self.nodes.len() - 1)
    }

    fn entry_for(&mut self, right: Lanes, known: &mut HashMap<Lanes, usize>) -> Option<u16> {
        let entry = known.entry(right).or_insert_with(|| {
            self.fixed.push(right);
            self.fixed.len() - 1
        });
        u16::try_from(*entry).ok()
    }

    /// The sum of the leaves for each of `lanes`. `above` has a table for each feature.
    pub fn sums(&self, lanes: Lanes, above: &[&Above]) -> [i64; LANES] {
        if self.roots.is_empty() {
            return self.settled;
        }
        let features = above[..self.features].iter().map(|table| table.as_slice());
        let tables: Vec<&[Lanes]> = [&[0], self.fixed.as_slice()].into_iter().chain(features).collect();
        let [mut now, mut next, mut leaves] = [(); 3].map(|()| Vec::with_capacity(8 * BATCH));
        let mut tally = Tally::new();
        for roots in self.roots.chunks(BATCH) {
            let started = roots.iter().map(|root| Visit { lanes: root.lanes & lanes, ..*root });
            now.extend(started.filter(|visit| visit.lanes != 0));
            while !now.is_empty() {
                // SAFETY: the tables are those that the nodes were made for, and the visits are roots or children.
                unsafe { self.advance(&tables, &now, &mut next, &mut leaves) };
                std::mem::swap(&mut now, &mut next);
            }
            leaves.drain(..).for_each(|leaf| tally.add(leaf.lanes, leaf.node.cast_signed()));
        }
        tally.added_to(self.settled)
    }

    /// Takes each visit one level down, into `next`, or adds its leaf's value to `leaves`. No branch depends on a node,
    /// so one visit never waits for another: each is written down, and then kept or overwritten.
    ///
    /// # Safety
    /// Each visit must name a node, and `tables` must hold the entry that the node tests.
    #[inline(never)]
    unsafe fn advance(&self, tables: &[&[Lanes]], now: &[Visit], next: &mut Vec<Visit>, leaves: &mut Vec<Visit>) {
        next.clear();
        next.reserve(2 * now.len());
        leaves.reserve(now.len());
        let (nodes, children, reached) = (self.nodes.as_slice(), next.as_mut_ptr(), leaves.as_mut_ptr());
        let (mut child_count, mut leaf_count) = (0, leaves.len());
        // SAFETY: the reads are as the caller promises. A visit writes two children and one leaf at most, for which
        // there is room, and a count only ever moves past an entry that was just written.
        unsafe {
            for visit in now {
                let node = *nodes.get_unchecked(visit.node as usize);
                let right = *tables.get_unchecked(usize::from(node.table)).get_unchecked(usize::from(node.test));
                reached.add(leaf_count).write(Visit { node: node.left, lanes: visit.lanes });
                leaf_count += usize::from(node.table == LEAF);
                let moving = std::hint::select_unpredictable(node.table == LEAF, 0, visit.lanes);
                for (node, lanes) in [(node.left, moving & !right), (node.left.wrapping_add(1), moving & right)] {
                    children.add(child_count).write(Visit { node, lanes });
                    child_count += usize::from(lanes != 0);
                }
            }
            next.set_len(child_count);
            leaves.set_len(leaf_count);
        }
    }
}

/// Adds a value to a set of lanes in four steps, however many they are: there is a total for each value of each byte.
struct Tally([[i64; 256]; LANES / 8]);

impl Tally {
    fn new() -> Self {
        Self([[0; _]; _])
    }

    fn add(&mut self, lanes: Lanes, value: i32) {
        for (totals, byte) in self.0.iter_mut().zip(lanes.to_le_bytes()) {
            totals[usize::from(byte)] += i64::from(value);
        }
    }

    fn added_to(&mut self, mut sums: [i64; LANES]) -> [i64; LANES] {
        for (totals, sums) in self.0.iter_mut().zip(sums.chunks_mut(8)) {
            for bit in (0..8).rev() {
                let (without, with) = totals[..2 << bit].split_at_mut(1 << bit);
                sums[bit] += with.iter().sum::<i64>();
                without.iter_mut().zip(with).for_each(|(total, more)| *total += *more);
            }
        }
        sums
    }
}

pub fn members(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize)?;
        lanes &= lanes - 1;
        Some(lane)
    })
}

/// The table of a feature on which all candidates agree.
pub fn all_at(bin: u8) -> &'static Above {
    static STEP: [Above; 2] = [[Lanes::MAX; _], [0; _]];
    STEP.as_flattened()[256 - usize::from(bin)..].first_chunk().expect("half of the step is left")
}

/// The table of a feature on which they differ.
pub fn each_at(bins: &[u8; LANES]) -> Above {
    let mut table = [0; _];
    bins.iter().enumerate().for_each(|(lane, bin)| table[usize::from(*bin)] |= 1 << lane);
    table.iter_mut().rev().fold(0, |higher, entry| higher | std::mem::replace(entry, higher));
    table
}

#[cfg(test)]
mod tests {
    use super::{LANES, Sieve, all_at, each_at, members};
    use crate::model::features::Varies;
    use crate::model::forest::{Forest, TreeNode};

    /// Few values, so that bins often meet thresholds, and both ends among them.
    fn bin(random: &mut fastrand::Rng) -> u8 {
        [0, 1, 2, 127, 128, 254, 255][random.usize(..7)]
    }

    fn tree(random: &mut fastrand::Rng, varies: &[Varies]) -> Vec<TreeNode> {
        let (mut nodes, mut size, most) = (Vec::new(), 1, random.usize(..60));
        while nodes.len() < size {
            let feature = random.u16(..varies.len() as u16);
            let node = if size > most || random.u8(..4) == 0 {
                TreeNode::Leaf(random.f32() - 0.5)
            } else if varies[usize::from(feature)].dims || random.bool() {
                TreeNode::Above { feature, threshold: bin(random) }
            } else {
                TreeNode::Among { feature, set: (0..3).map(|_| bin(random)).collect() }
            };
            size += if matches!(node, TreeNode::Leaf(_)) { 0 } else { 2 };
            nodes.push(node);
        }
        nodes
    }

    #[test]
    fn gives_each_candidate_the_sum_of_its_own_walk() {
        let varies: Vec<_> =
            (0..8).map(|feature| Varies { dims: feature & 1 == 1, candidate: feature & 2 == 2 }).collect();
        for seed in 0..100 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let trees: Vec<_> = (0..random.usize(..150)).map(|_| tree(random, &varies)).collect();
            let forest = Forest::new(0.5, &trees, varies.len()).unwrap();
            let mut column = |varies: &Varies| match varies.candidate {
                true => [(); LANES].map(|()| bin(random)),
                false => [bin(random); LANES],
            };
            let planned: Vec<_> = varies.iter().map(&mut column).collect();
            let asked: Vec<_> =
                varies.iter().zip(&planned).map(|(it, old)| if it.dims { column(it) } else { *old }).collect();
            let row =
                |columns: &[[u8; LANES]], lane: usize| columns.iter().map(|column| column[lane]).collect::<Vec<_>>();
            let count = random.usize(1..=LANES);
            let rows: Vec<_> = (0..count).map(|lane| row(&planned, lane)).collect();
            let sieve = Sieve::new(&forest, &varies, &rows).unwrap();

            let table =
                |(it, bins): (&Varies, &[u8; LANES])| if it.candidate { each_at(bins) } else { *all_at(bins[0]) };
            let tables: Vec<_> = varies.iter().zip(&asked).map(table).collect();
            let lanes = (random.u32(..) >> (LANES - count)) | 1;
            let sums = sieve.sums(lanes, &tables.iter().collect::<Vec<_>>());
            for lane in members(lanes) {
                assert_eq!(forest.scale(sums[lane]), forest.predict(&row(&asked, lane)), "seed {seed}, lane {lane}");
            }
        }
    }

    #[test]
    fn declines_a_set_on_a_feature_that_varies_with_the_dims() {
        let tree = vec![
            TreeNode::Among { feature: 0, set: [1].into_iter().collect() },
            TreeNode::Leaf(0.0),
            TreeNode::Leaf(1.0),
        ];
        assert!(Sieve::new(&Forest::new(0.0, &[tree], 1).unwrap(), &[Varies::BOTH], &[vec![0]]).is_none());
    }
}
