//! Sums of gradients by bin, and the best split that they allow.

use std::ops::{Add, AddAssign, Sub};

use kernelfleet_selector::internal::{BinSet, TreeNode};

use super::binned::BinnedRows;

/// A gradient and a weight in one integer, so that one exact addition sums both.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Sum(i64);

impl Sum {
    /// The weight of an ordinary row, and the size of the largest gradient.
    pub const FULL_WEIGHT: f32 = 64.0;
    pub const FULL_GRADIENT: f32 = 16_384.0;
    /// Beyond this many rows the two halves could overflow.
    pub const MAX_ROWS: usize = 1 << 20;
    const WEIGHT_BITS: u32 = 28;

    /// `gradient` lies in -1..=1, and `weight` in 0..=1.
    pub fn new(gradient: f32, weight: f32) -> Self {
        let weight = ((weight * Self::FULL_WEIGHT + 0.5) as i64).max(1);
        Self((((gradient * Self::FULL_GRADIENT) as i64) << Self::WEIGHT_BITS) + weight)
    }

    pub fn gradient(self) -> f64 {
        (self.0 >> Self::WEIGHT_BITS) as f64 / f64::from(Self::FULL_GRADIENT)
    }

    pub fn weight(self) -> f64 {
        (self.0 & ((1 << Self::WEIGHT_BITS) - 1)) as f64 / f64::from(Self::FULL_WEIGHT)
    }

    fn gain(self, penalty: f64) -> f64 {
        self.gradient() * self.gradient() / (self.weight() + penalty)
    }
}

impl Add for Sum {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sub for Sum {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Split {
    pub node: TreeNode,
    pub feature: usize,
    pub right_bins: BinSet,
    pub left: Sum,
    pub gain: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct SplitRules {
    pub least_weight: f64,
    /// Added to a leaf's weight, which draws small leaves toward zero.
    pub penalty: f64,
    pub node_share: f64,
    pub extra: f64,
}

/// One row of 256 sums for each feature that a tree may use.
#[derive(Default)]
pub(super) struct Histogram(Vec<[Sum; 256]>);

impl Histogram {
    pub fn fill(&mut self, data: &BinnedRows, features: &[usize], rows: &[u32], sums: &[Sum]) {
        self.0.resize(features.len(), [Sum::default(); 256]);
        for (bins, feature) in self.0.iter_mut().zip(features) {
            bins[..data.columns[*feature].width].fill(Sum::default());
        }
        // Four rows at a time, so that their cache misses overlap.
        let (groups, rest) = rows.as_chunks::<4>();
        groups.iter().for_each(|group| self.add(data, features, group, sums));
        rest.iter().for_each(|row| self.add(data, features, &[*row], sums));
    }

    fn add<const N: usize>(&mut self, data: &BinnedRows, features: &[usize], rows: &[u32; N], sums: &[Sum]) {
        let rows = rows.map(|row| (data.row(row as usize), sums[row as usize]));
        for (bins, feature) in self.0.iter_mut().zip(features) {
            for (row, sum) in rows {
                bins[usize::from(row[*feature])] += sum;
            }
        }
    }

    pub fn subtract(&mut self, part: &Self, data: &BinnedRows, features: &[usize]) {
        for ((bins, part), feature) in self.0.iter_mut().zip(&part.0).zip(features) {
            bins.iter_mut().zip(&part[..data.columns[*feature].width]).for_each(|(sum, part)| *sum = *sum - *part);
        }
    }

    pub fn best_split(&self, data: &BinnedRows, features: &[usize], total: Sum, rules: SplitRules, random: &mut fastrand::Rng) -> Option<Split> {
        let mut best: Option<Split> = None;
        let mut order = Vec::with_capacity(256);
        for (bins, feature) in self.0.iter().zip(features) {
            let column = &data.columns[*feature];
            if !column.categorical && random.f64() > rules.node_share { continue; }
            order.clear();
            order.extend((0..column.width).filter(|bin| bins[*bin] != Sum::default()));
            if column.categorical {
                let mean = |bin: &usize| bins[*bin].gradient() / (bins[*bin].weight() + rules.least_weight);
                order.sort_by(|a, b| mean(a).total_cmp(&mean(b)));
            }
            let to_beat = best.map_or(0.0, |split| split.gain);
            if let Some((count, left, gain)) = best_prefix(order.iter().map(|bin| bins[*bin]), total, rules, to_beat, if column.categorical || order.len() < 3 || rules.extra == 0.0 { (0, 1) } else { let step = ((order.len() - 1) as f64 / rules.extra).ceil() as usize; (random.u32(..step as u32) as usize, step) }) {
                best = Some(split_at(*feature, column.categorical, order.split_at(count), (left, total), gain, random));
            }
        }
        best
    }
}

/// How many of the sums should go left, with their total and the gain.
fn best_prefix(sums: impl Iterator<Item = Sum>, total: Sum, rules: SplitRules, to_beat: f64, (mut next, step): (usize, usize)) -> Option<(usize, Sum, f64)> {
    let unsplit = total.gain(rules.penalty);
    let (mut left, mut best, mut to_beat) = (Sum::default(), None, to_beat + unsplit);
    for (index, sum) in sums.enumerate() {
        left += sum;
        if index != next { continue; }
        next += step;
        let right = total - left;
        if right.weight() < rules.least_weight {
            break;
        }
        let gain = left.gain(rules.penalty) + right.gain(rules.penalty);
        if gain > to_beat && left.weight() >= rules.least_weight {
            (best, to_beat) = (Some((index + 1, left, gain - unsplit)), gain);
        }
    }
    best
}

fn split_at(feature: usize, categorical: bool, (low, high): (&[usize], &[usize]), (left, total): (Sum, Sum), gain: f64, random: &mut fastrand::Rng) -> Split {
    if categorical {
        // A category that this node never saw goes left, so the heavier side goes there.
        let (right, left) = if 2.0 * left.weight() >= total.weight() { (high, left) } else { (low, total - left) };
        let set = right.iter().map(|bin| *bin as u8).collect();
        Split { node: TreeNode::Among { feature: feature as u16, set }, feature, right_bins: set, left, gain }
    } else {
        // Empty bins between the two sides are shared out evenly.
        let threshold = random.u8(low[low.len() - 1] as u8..high[0] as u8);
        let node = TreeNode::Above { feature: feature as u16, threshold };
        Split { node, feature, right_bins: BinSet::above(threshold), left, gain }
    }
}
