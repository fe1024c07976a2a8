//! The time head, and the intervals around it.

use std::collections::BTreeMap;

use kernelfleet_selector::internal::{Forest, Z_90, knob};

use super::ground::Ground;
use crate::TrainError;
use crate::booster::Booster;
use crate::stats::{mape, mean, median, quantile, thinned};

/// Below this, trees would learn the noise, and nothing could tell.
const LEAST_ROWS_FOR_TREES: usize = 50;
const LEAST_ROWS_FOR_SPREAD: usize = 1000;

pub struct TimeFit {
    pub head: Option<Forest>,
    pub spread: Option<Forest>,
    pub half_width: f64,
    /// For each context, what the trees leave of its offset.
    pub offsets: Vec<f64>,
    pub validation_rows: usize,
    pub mape: Option<f64>,
    pub importance: BTreeMap<String, f64>,
}

pub fn fit_time(ground: &Ground<'_>) -> Result<TimeFit, TrainError> {
    let (table, section) = (ground.table, &ground.model.section);
    let target = |(row, (series, work)): (&crate::data::Row, &(usize, _))| {
        let expected = section.series[*series].roofline_of(Some(row.candidate)).log_time(*work);
        row.time_us.map_or(f32::NAN, |time| (libm::log(time) - expected - section.contexts[row.context as usize].offset) as f32)
    };
    let targets: Vec<f32> = table.rows.iter().zip(&ground.placed).map(target).collect();
    let timed: Vec<usize> = (0..targets.len()).filter(|row| !targets[*row].is_nan()).collect();
    if timed.len() < LEAST_ROWS_FOR_TREES {
        return Ok(roofline_alone(ground, timed.iter().map(|row| f64::from(targets[*row])).collect()));
    }
    let booster = Booster {
        trees: ground.tree_limit(knob("TREES", 1000.0) as usize),
        leaves: (timed.len() / knob("PERLEAF", 100.0) as usize).clamp(8, knob("LEAVES", 127.0) as usize),
        learning_rate: knob("LR", 0.06),
        least_rows_in_leaf: knob("MINLEAF", 4.0),
        leaf_penalty: knob("PENALTY", 1.0),
        features: ground.informative.clone(),
        feature_share: knob("FEAT", 0.4),
        row_share: knob("ROWS", 0.7),
        robust_quantile: knob("HUBER", 0.7),
        seed: ground.options.seed,
    };
    let fitted = ground.boost_with_pilot(&booster, &targets, Vec::new(), 0)?;
    let misses: Vec<(usize, f64)> = fitted.validated.iter().map(|(row, guess)| (*row, f64::from(targets[*row]) - guess)).collect();
    let (spread, half_width) = if misses.is_empty() {
        (None, wide_half_width(ground, timed.iter().map(|row| f64::from(targets[*row])).collect()))
    } else {
        size_intervals(ground, &misses)?
    };

    // A stack with few rows fills no leaf of its own, so it is levelled afterwards.
    let mut members = vec![Vec::new(); section.contexts.len()];
    timed.iter().for_each(|row| members[table.rows[*row].context as usize].push(*row));
    let level = |rows: &Vec<usize>| {
        let rows = thinned(rows, 500);
        median(rows.iter().zip(ground.predict(&fitted.head, &rows)).map(|(row, guess)| f64::from(targets[*row]) - guess))
    };
    Ok(TimeFit {
        offsets: members.iter().map(|rows| level(rows).unwrap_or(0.0)).collect(),
        head: Some(fitted.head.0),
        spread,
        half_width,
        validation_rows: misses.len(),
        mape: mape(&misses.iter().map(|(_, miss)| *miss).collect::<Vec<_>>()),
        importance: fitted.importance,
    })
}

fn roofline_alone(ground: &Ground<'_>, misses: Vec<f64>) -> TimeFit {
    TimeFit {
        head: None,
        spread: None,
        half_width: wide_half_width(ground, misses),
        offsets: Vec::new(),
        validation_rows: 0,
        mape: None,
        importance: BTreeMap::new(),
    }
}

/// From misses on the very rows that the rooflines were fitted to, which flatter them.
fn wide_half_width(ground: &Ground<'_>, misses: Vec<f64>) -> f64 {
    const ROOFLINE_PARAMETERS: f64 = 3.0;
    let series = &ground.model.section.series;
    let rooflines: usize = series.iter().map(|series| series.candidate_rooflines.len().max(1)).sum();
    let flattery = 1.0 + 2.0 * ROOFLINE_PARAMETERS * rooflines as f64 / misses.len() as f64;
    let seen = quantile(misses.iter().map(|miss| miss.abs()), 0.9).unwrap_or(0.0) * flattery.min(3.0);
    // Tile and wave effects that so few shapes cannot show.
    libm::hypot(seen, Z_90 * 0.6 / libm::sqrt(ground.table.shapes.len().min(LEAST_ROWS_FOR_TREES) as f64))
}

/// Learns where the pilot missed by more, then scales that so that nine validation rows in ten are covered.
fn size_intervals(ground: &Ground<'_>, misses: &[(usize, f64)]) -> Result<(Option<Forest>, f64), TrainError> {
    // Few rows understate their own tail.
    let covered = 0.9 * (1.0 + 1.0 / misses.len() as f64);
    let noise = ground.model.section.contexts.iter().map(|context| context.noise).fold(f64::MAX, f64::min);
    if misses.len() < LEAST_ROWS_FOR_SPREAD {
        let half_width = quantile(misses.iter().map(|(_, miss)| miss.abs()), covered).unwrap_or(0.0);
        return Ok((None, half_width.max(Z_90 * noise)));
    }
    let typical = mean(misses.iter().map(|(_, miss)| miss.abs())).unwrap_or(0.0).max(1e-4);
    let mut targets = vec![f32::NAN; ground.table.rows.len()];
    misses.iter().for_each(|(row, miss)| targets[*row] = libm::log(miss.abs() / typical + 0.5) as f32);
    let booster = Booster {
        trees: 32,
        leaves: 12,
        learning_rate: 0.15,
        least_rows_in_leaf: (misses.len() as f64 / 40.0).max(50.0),
        leaf_penalty: 1.0,
        features: ground.informative.clone(),
        feature_share: 0.5,
        row_share: 1.0,
        robust_quantile: 1.0,
        seed: ground.options.seed,
    };
    let spread = ground.boost(&booster, &targets, Vec::new())?.first(booster.trees)?;
    let rows: Vec<usize> = misses.iter().map(|(row, _)| *row).collect();
    let scaled = misses.iter().zip(ground.predict(&spread, &rows)).map(|((_, miss), scale)| miss.abs() / libm::exp(scale));
    let half_width = quantile(scaled, covered).unwrap_or(0.0);
    Ok((Some(spread.0), half_width.max(Z_90 * noise / 2.0)))
}
