//! What each measurement should teach for its cost. A round buys the highest bids.

use std::collections::{HashMap, HashSet};

use super::forecast::{Guess, MEMBERS};
use super::ledger::Ledger;
use super::pool::{Entry, luck};
use crate::stats::{mean, standard_error};

/// Below 1, as the many cheap measurements of a region repeat each other, and the dear regions need some too.
const COST_POWER: f64 = 0.75;
/// Members share most of their rows, and all of their blind spots.
const DOUBT_FACTOR: f64 = 1.5;
/// In quality lost, or in log time: the doubt that remains where the members agree.
const LEAST_DOUBT: f64 = 0.03;
/// The doubt about a candidate that a site has never run. It fades as the site runs it.
const NOVELTY: f64 = 0.3;
/// The nth rival on a problem is worth this power of n less: only one of them can win.
const RIVAL_DECAY: f64 = 0.5;
/// How much chance counts beside worth. It keeps a round from spending everything on near twins.
const PICK_LUCK: f64 = 0.3;
/// Enough to cover the usual pack whole, and to sample a huge space.
const EXPLORED_CANDIDATES: usize = 40;

#[derive(Clone)]
pub(super) struct Bid {
    pub priority: f64,
    /// A position in the pool.
    pub entry: usize,
    pub candidates: Vec<usize>,
    pub cost: f64,
}

impl Bid {
    fn new(priority: f64, entry: usize, guesses: &[&Guess]) -> Self {
        let (candidates, cost) = (guesses.iter().map(|it| it.candidate), guesses.iter().map(|it| it.cost).sum());
        Self { priority, entry, candidates: candidates.collect(), cost }
    }
}

fn price(guess: &Guess) -> f64 {
    libm::pow(guess.cost, COST_POWER)
}

/// Random candidates of random problems, as many as `most_cost` pays for on each.
pub(super) fn explore(pool: &[Entry], guesses: &[Vec<Guess>], most_cost: f64, random: &mut fastrand::Rng) -> Vec<Bid> {
    let most_candidates =
        |entry: &Entry| if pool.len() < EXPLORED_CANDIDATES { entry.runnable } else { EXPLORED_CANDIDATES };
    let bid = |(place, (entry, guesses)): (usize, (&Entry, &Vec<Guess>))| {
        let mut left = most_cost;
        let affordable = |guess: &&Guess| (guess.cost <= left).then(|| left -= guess.cost).is_some();
        let taken: Vec<&Guess> = guesses.iter().filter(affordable).take(most_candidates(entry)).collect();
        let typical_price = mean(taken.iter().map(|guess| price(guess)))?;
        Some(Bid::new(entry.weight * luck(random) / typical_price, place, &taken))
    };
    pool.iter().zip(guesses).enumerate().filter_map(bid).collect()
}

/// Puts each site's best bid ahead of every other, so that a small budget leaves none of them out.
pub(super) fn serve_each_site(bids: &mut [Bid], site_of: impl Fn(usize) -> usize) {
    bids.sort_by(|a, b| b.priority.total_cmp(&a.priority));
    let mut served = HashSet::new();
    bids.iter_mut().filter(|bid| served.insert(site_of(bid.entry))).for_each(|bid| bid.priority = f64::INFINITY);
}

/// Problems in proportion to the doubt about their time.
pub(super) fn for_times(pool: &[Entry], guesses: &[Vec<Guess>], random: &mut fastrand::Rng) -> Vec<Bid> {
    let bid = |(place, (entry, guesses)): (usize, (&Entry, &Vec<Guess>))| {
        let doubt = libm::hypot(DOUBT_FACTOR * spread(&guesses[0].votes), LEAST_DOUBT);
        let all = Vec::from_iter(guesses.iter().take(EXPLORED_CANDIDATES));
        Bid::new(entry.weight * luck(random) * doubt / price(&guesses[0]), place, &all)
    };
    pool.iter().zip(guesses).enumerate().map(bid).collect()
}

/// Rivals, by the quality that each is expected to gain over its problem's leader.
///
/// The leader is the best candidate timed there. Until there is one, it is the predicted best, and rides with the first bid.
pub(super) fn for_picks(
    ledger: &Ledger<'_>,
    pool: &[Entry],
    guesses: &[Vec<Guess>],
    random: &mut fastrand::Rng,
) -> Vec<Bid> {
    let mut runs: HashMap<(u32, u32), f64> = HashMap::new();
    ledger.lessons().flatten().for_each(|it| *runs.entry((it.key.site, it.key.candidate)).or_default() += 1.0);
    let mut bids = Vec::new();
    for (place, (entry, guesses)) in pool.iter().zip(guesses).enumerate() {
        let total = |guess: &Guess| guess.votes.iter().sum::<f64>();
        let leader = guesses.iter().min_by(|a, b| total(a).total_cmp(&total(b))).filter(|_| !entry.has_time);
        let gain = |rival: &Guess| {
            let gaps: [f64; MEMBERS] = std::array::from_fn(|it| rival.votes[it] - leader.map_or(0.0, |l| l.votes[it]));
            let key = ledger.key(entry.open, rival.candidate);
            // Parameters say what to expect of a candidate, and most of a huge space never runs.
            let is_opaque =
                entry.runnable <= EXPLORED_CANDIDATES || ledger.candidates[rival.candidate].params.is_empty();
            let runs = runs.get(&(key.site, key.candidate)).unwrap_or(&0.0);
            let novelty = if is_opaque { NOVELTY / (1.0 + runs) } else { 0.0 };
            let doubt = libm::hypot(libm::hypot(DOUBT_FACTOR * spread(&gaps), LEAST_DOUBT), novelty);
            expected_gain(gaps.iter().sum::<f64>() / MEMBERS as f64, doubt)
        };
        let rivals = guesses.iter().filter(|it| leader.is_none_or(|leader| leader.candidate != it.candidate));
        let mut rivals: Vec<(f64, &Guess)> = rivals.map(|rival| (gain(rival) / price(rival), rival)).collect();
        rivals.sort_by(|a, b| b.0.total_cmp(&a.0));
        rivals.iter_mut().zip(1..).for_each(|(rival, nth)| rival.0 /= libm::pow(f64::from(nth), RIVAL_DECAY));

        let (scale, mut rivals) = (entry.weight * libm::pow(luck(random), PICK_LUCK), rivals.into_iter().peekable());
        if let Some(leader) = leader {
            let (mut opening, mut worth, mut paid) = (vec![leader], 0.0, price(leader));
            while let Some((rate, rival)) = rivals.next_if(|(rate, _)| *rate >= worth / paid) {
                (worth, paid) = (worth + rate * price(rival), paid + price(rival));
                opening.push(rival);
            }
            bids.push(Bid::new(scale * worth / paid, place, &opening));
        }
        bids.extend(rivals.map(|(rate, rival)| Bid::new(scale * rate, place, &[rival])));
    }
    bids
}

/// The members' standard deviation.
fn spread(votes: &[f64]) -> f64 {
    standard_error(votes).unwrap_or(0.0) * libm::sqrt(votes.len() as f64)
}

/// The mean of max(0, -x), for a normal x whose mean is `gap`.
fn expected_gain(gap: f64, doubt: f64) -> f64 {
    let z = gap / doubt;
    let density = libm::exp(-0.5 * z * z) / libm::sqrt(std::f64::consts::TAU);
    (doubt * density - gap * 0.5 * libm::erfc(z / std::f64::consts::SQRT_2)).max(0.0)
}
