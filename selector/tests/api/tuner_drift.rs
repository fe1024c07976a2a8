//! Exploration and drift.

use kernelfleet_selector::{Exploration, Notice, TuneOptions, Tuner};

use crate::tuner::{CLEAR, CLOSE, thorough, tuner, tuner_for};
use crate::weights::{Sum, query};

const BOTH: [Exploration; 2] = [Exploration::Ucb, Exploration::Thompson];

/// Explores, where each kernel takes `factor` times its usual time. There is 4% noise, and one run in 20 is wild.
fn run(tuner: &Tuner<Sum>, dims: [f64; 2], runs: usize, seed: u64, factor: impl Fn(Sum) -> f64) -> Vec<Sum> {
    let mut random = fastrand::Rng::with_seed(seed);
    let turn = |_| {
        let kernel = tuner.explore(&dims).unwrap();
        let noise = if random.u8(..20) == 0 { 1.0 + 9.0 * random.f64() } else { 0.96 + 0.08 * random.f64() };
        tuner.observe(&dims, &kernel, factor(kernel) * noise * kernel.time_us(dims)).unwrap();
        kernel
    };
    (0..runs).map(turn).collect()
}

fn scaled(changed: Sum, factor: f64) -> impl Fn(Sum) -> f64 {
    move |kernel| if kernel == changed { factor } else { 1.0 }
}

fn assert_one_drift(tuner: &Tuner<Sum>, least: f64, most: f64) {
    let notices = tuner.notices();
    let [Notice::Drift { kernel, ratio }] = &notices[..] else { panic!("{notices:?}") };
    assert!(kernel == "tiled:width=64" && (least..most).contains(ratio), "{notices:?}");
}

#[test]
fn exploring_finds_a_kernel_that_the_model_underrates() {
    for (how, winner) in BOTH.into_iter().flat_map(|how| [(how, Sum::Short), (how, Sum::Tiled(64))]) {
        let tuner = tuner_for(&query().stack("driver=2"), TuneOptions::default().exploration(how));
        let tried = run(&tuner, CLOSE, 200, 1, scaled(winner, 0.8));
        assert!(tried.iter().filter(|kernel| **kernel == winner).count() > 180, "{how:?}: {tried:?}");
        assert_eq!(tuner.pick(&CLOSE), Ok(winner));
    }
}

#[test]
fn the_cap_limits_what_is_tried() {
    for how in BOTH {
        let tried = |cap| {
            let tuner =
                tuner_for(&query().device("unknown"), TuneOptions::default().exploration(how).max_slowdown(cap));
            run(&tuner, CLEAR, 300, 0, |_| 1.0)
        };
        assert!(tried(1.0).iter().all(|kernel| *kernel == Sum::Tiled(64)));
        assert!(!tried(1.6).contains(&Sum::Short));
        assert!(tried(10.0).iter().any(|kernel| *kernel != Sum::Tiled(64)), "{how:?}");
    }
}

#[test]
fn a_seed_fixes_thompsons_picks() {
    let tried = |seed| {
        let options = TuneOptions::default().exploration(Exploration::Thompson).seed(seed);
        run(&tuner(options), CLOSE, 100, 0, |_| 1.0)
    };
    assert_eq!(tried(1), tried(1));
    assert_ne!(tried(1), tried(2));
}

#[test]
fn a_slowed_favourite_is_reported_and_dropped_nearby_too() {
    for (how, seed) in BOTH.into_iter().flat_map(|how| (0..10).map(move |seed| (how, seed))) {
        let tuner = tuner(TuneOptions::default().exploration(how).seed(seed));
        run(&tuner, CLEAR, 100, seed, |_| 1.0);
        let tried = run(&tuner, CLEAR, 100, 100 + seed, scaled(Sum::Tiled(64), 2.0));
        assert_one_drift(&tuner, 1.8, 2.2);
        assert!(!tried[20..].contains(&Sum::Tiled(64)), "{tried:?}");
        assert_eq!([tuner.pick(&CLEAR), tuner.pick(&[3.0, 32_768.0])], [const { Ok(Sum::Tiled(16)) }; 2]);
    }
}

#[test]
fn noise_bias_and_a_short_burst_raise_no_alarm() {
    for (bias, seed) in [0.3, 1.0, 2.0].into_iter().flat_map(|bias| (0..20).map(move |seed| (bias, seed))) {
        let tuner = tuner(TuneOptions::default().exploration(BOTH[seed as usize % 2]).seed(seed));
        for (dims, runs, factor) in [(CLOSE, 500, bias), (CLEAR, 500, bias), (CLEAR, 4, 2.0 * bias), (CLEAR, 500, bias)]
        {
            run(&tuner, dims, runs, seed, |_| factor);
        }
        assert_eq!((tuner.notices(), tuner.pick(&CLEAR)), (vec![], Ok(Sum::Tiled(64))), "bias {bias}, seed {seed}");
    }
}

#[test]
fn a_slow_creep_is_reported() {
    let tuner = tuner(TuneOptions::default());
    for step in 0..600 {
        let time_us = Sum::Tiled(64).time_us(CLEAR) * (1.0 + f64::from(step) / 2000.0);
        tuner.observe(&CLEAR, &Sum::Tiled(64), time_us).unwrap();
    }
    assert_one_drift(&tuner, 1.15, 1.3);
}

#[test]
fn remembered_winners_are_relearnt_on_problems_that_were_not_run_again() {
    let (tuner, best) = (tuner(thorough()), Sum::Tiled(64));
    let shapes: Vec<_> = (1..=20).map(|step| [2.0, f64::from(step) * 3000.0]).collect();
    shapes.iter().for_each(|dims| assert_eq!(tuner.measure(dims, |kernel| Some(kernel.time_us(*dims))), Ok(best)));
    shapes[..14].iter().for_each(|dims| tuner.observe(dims, &best, 2.0 * best.time_us(*dims)).unwrap());
    assert_one_drift(&tuner, 1.99, 2.01);
    let mut calls = Vec::new();
    let pick = tuner.measure(&shapes[19], |kernel| {
        calls.push(*kernel);
        Some(2.0 * kernel.time_us(shapes[19]))
    });
    assert_eq!((pick, calls), (Ok(Sum::Tiled(16)), vec![best]), "only the kernel that drifted is timed again");
}

#[test]
fn a_shift_on_one_problem_leaves_the_others_alone() {
    let (tuner, other) = (tuner(TuneOptions::default()), [8.0, 5000.0]);
    for turn in 0..100 {
        run(&tuner, CLEAR, 1, turn, scaled(Sum::Tiled(64), if turn < 50 { 1.0 } else { 2.0 }));
        run(&tuner, other, 1, 100 + turn, |_| 1.0);
    }
    assert_one_drift(&tuner, 1.8, 2.2);
    assert_eq!([tuner.pick(&CLEAR), tuner.pick(&other)], [Ok(Sum::Tiled(16)), Ok(Sum::Tiled(64))]);
}
