//! Measured mode, corrections and exports.

use kernelfleet_selector::{Basis, Query, SelectError, TuneOptions, Tuner};

use crate::weights::{Sum, query, selector, trained};

/// Two kernels are about as fast here.
pub const CLOSE: [f64; 2] = [3.0, 1000.0];
/// `Tiled(64)` is the fastest here, `Tiled(16)` takes 1.25 times as long and `Short` nearly twice.
pub const CLEAR: [f64; 2] = [3.0, 40_000.0];

pub fn tuner_for(query: &Query, options: TuneOptions) -> Tuner<Sum> {
    selector().tuner(query, &["rows", "cols"], Sum::of, options).unwrap()
}

pub fn tuner(options: TuneOptions) -> Tuner<Sum> {
    tuner_for(&query(), options)
}

/// Times every kernel.
pub fn thorough() -> TuneOptions {
    TuneOptions::default().tolerance(0.0)
}

/// The winner, and each call of the closure, where `winner` takes 0.6 of the time that the model expects at best.
pub fn contest(tuner: &Tuner<Sum>, dims: [f64; 2], winner: Sum) -> (Sum, Vec<Sum>) {
    let (mut calls, best) = (Vec::new(), Sum::Short.time_us(dims).min(Sum::Tiled(64).time_us(dims)));
    let pick = tuner.measure(&dims, |kernel| {
        calls.push(*kernel);
        Some(if *kernel == winner { 0.6 * best } else { kernel.time_us(dims) })
    });
    (pick.unwrap(), calls)
}

#[test]
fn times_nothing_when_sure() {
    let never = |kernel: &Sum| panic!("{kernel:?} was timed");
    assert_eq!(tuner(TuneOptions::default()).measure(&CLEAR, never), Ok(Sum::Tiled(64)));
    let tuner = tuner(thorough());
    assert_eq!(tuner.measure(&[3.0, 1024.0], never), tuner.pick(&[3.0, 1024.0]), "a measured problem, though a tie");
    assert_eq!(tuner_for(&query(), thorough().max_timings(0)).measure(&CLEAR, never), Ok(Sum::Tiled(64)));
}

#[test]
fn times_a_close_call_once_and_remembers_the_winner() {
    for winner in [Sum::Short, Sum::Tiled(64)] {
        let tuner = tuner_for(&query().stack("driver=2"), TuneOptions::default());
        let (pick, calls) = contest(&tuner, CLOSE, winner);
        assert!(pick == winner && (1..=3).contains(&calls.len()), "{pick:?} after {calls:?}");
        assert_eq!(contest(&tuner, CLOSE, winner), (winner, vec![]));
        let prediction = tuner.predict(&CLOSE).unwrap();
        assert_eq!((prediction.kernel, prediction.basis), (winner, Basis::Measured));
        assert!((prediction.time_us - 7.2).abs() < 1e-6);
    }
    assert_eq!(contest(&tuner(thorough().max_timings(2)), CLOSE, Sum::Short).1.len(), 2);
}

#[test]
fn never_picks_a_kernel_that_cannot_run() {
    for refusal in [None, Some(f64::NAN), Some(-1.0), Some(f64::INFINITY)] {
        let tuner = tuner(thorough());
        assert!(matches!(tuner.measure(&CLOSE, |_| refusal), Err(SelectError::NothingRuns { .. })));
        let pick = tuner.measure(&CLOSE, |kernel| if *kernel == Sum::Tiled(16) { Some(20.0) } else { refusal });
        assert_eq!([pick, tuner.pick(&CLOSE), tuner.explore(&CLOSE)], [const { Ok(Sum::Tiled(16)) }; 3]);
    }
}

#[test]
fn takes_a_wild_timing_again() {
    let mut hiccup = Some(100.0);
    let time = |kernel: &Sum| {
        let factor = if *kernel == Sum::Tiled(64) { hiccup.take().unwrap_or(1.0) } else { 1.0 };
        Some(factor * kernel.time_us(CLEAR))
    };
    assert_eq!(tuner(thorough()).measure(&CLEAR, time), Ok(Sum::Tiled(64)));
}

#[test]
fn the_closure_may_use_the_tuner_or_panic() {
    let tuner = tuner(thorough().capacity(1));
    let panicked = std::thread::scope(|scope| scope.spawn(|| tuner.measure(&CLOSE, |_| panic!("lost the GPU"))).join());
    assert!(panicked.is_err());
    // Each inner call evicts the problem that is being measured.
    let pick = tuner.measure(&CLEAR, |kernel| tuner.pick(&CLOSE).ok().map(|_| kernel.time_us(CLEAR)));
    assert_eq!(pick, Ok(Sum::Tiled(64)));
}

#[test]
fn observations_correct_nearby_shapes_and_not_far_ones() {
    let (tuner, near, far) = (tuner(TuneOptions::default()), [3.0, 44_000.0], [3.0, 40.0]);
    let far_before = tuner.predict(&far);
    for kernel in Sum::ALL.repeat(4) {
        let factor = if kernel == Sum::Tiled(64) { 4.0 } else { 2.0 };
        tuner.observe(&CLEAR, &kernel, factor * kernel.time_us(CLEAR)).unwrap();
    }
    for dims in [CLEAR, near] {
        let pick = tuner.predict(&dims).unwrap();
        assert_eq!(pick.kernel, Sum::Tiled(16));
        assert!((pick.time_us / pick.kernel.time_us(dims) - 2.0).abs() < 0.3, "{pick:?}");
        assert_eq!(pick.basis == Basis::Measured, dims == CLEAR, "an estimate is never called a measurement");
    }
    assert_eq!(tuner.predict(&far), far_before);
}

#[test]
fn one_wild_observation_does_no_harm() {
    let (best, near) = (Sum::Tiled(64), [3.0, 44_000.0]);
    for (sound_before, factor) in
        [0, 1, 2, 20].into_iter().flat_map(|count| [1e-3, 0.2, 5.0, 1e6].map(|it| (count, it)))
    {
        let tuner = tuner(TuneOptions::default());
        (0..sound_before).for_each(|_| tuner.observe(&CLEAR, &best, best.time_us(CLEAR)).unwrap());
        Sum::ALL.iter().for_each(|kernel| tuner.observe(&CLEAR, kernel, factor * kernel.time_us(CLEAR)).unwrap());
        for dims in [CLEAR, near] {
            let pick = tuner.predict(&dims).unwrap();
            assert!(pick.kernel == best && (pick.time_us / best.time_us(dims) - 1.0).abs() < 0.1, "{pick:?}");
        }
        assert_eq!(tuner.notices(), []);
        assert_eq!(tuner.observations_csv().lines().count(), if sound_before == 0 { 1 } else { 2 });
    }
}

#[test]
fn refuses_what_cannot_be_an_observation() {
    let tuner = tuner(TuneOptions::default());
    let times = [f64::NAN, 0.0, -1.0, f64::INFINITY, 1e300].map(|time| tuner.observe(&CLEAR, &Sum::Short, time));
    let dims = [&[3.0][..], &[3.0, f64::NAN], &[3.0, -1.0]].map(|dims| tuner.observe(dims, &Sum::Short, 1.0));
    for refused in times.into_iter().chain(dims).chain([tuner.observe(&CLEAR, &Sum::Tiled(7), 1.0)]) {
        assert!(matches!(refused, Err(SelectError::BadProblem(_))), "{refused:?}");
    }
    assert_eq!(tuner.observations_csv().lines().count(), 1);
}

#[test]
fn memory_is_bounded_and_keeps_what_is_used() {
    let tuner = tuner(thorough().capacity(8));
    contest(&tuner, CLOSE, Sum::Tiled(16));
    for cols in 0..200 {
        contest(&tuner, [5.0, f64::from(5000 + cols)], Sum::Short);
        assert_eq!(contest(&tuner, CLOSE, Sum::Tiled(16)), (Sum::Tiled(16), vec![]));
    }
    assert!(tuner.observations_csv().lines().count() <= 1 + 8 * Sum::ALL.len());
}

#[test]
fn a_settled_problem_allocates_nothing() {
    let tuner = tuner(thorough());
    contest(&tuner, CLOSE, Sum::Short);
    let again = || assert_eq!([tuner.measure(&CLOSE, |_| None), tuner.pick(&CLOSE)], [const { Ok(Sum::Short) }; 2]);
    assert_eq!(crate::allocations::during(again), 0);
}

#[test]
fn new_weights_keep_what_was_timed() {
    let tuner = tuner(thorough());
    contest(&tuner, CLOSE, Sum::Tiled(16));
    assert!(tuner.swap(&trained("other", Sum::time_us)).is_err());
    tuner
        .swap(&trained("sum", |kernel, dims| kernel.time_us(dims) / if kernel == Sum::Short { 3.0 } else { 1.0 }))
        .unwrap();
    assert_eq!(tuner.pick(&CLEAR), Ok(Sum::Short));
    assert_eq!(contest(&tuner, CLOSE, Sum::Tiled(16)), (Sum::Tiled(16), vec![]));
}

#[test]
fn exports_misses_by_count_and_observations_as_text() {
    let tuner = tuner(TuneOptions::default());
    for dims in [[2.0, 1e6], CLEAR, [3.0, 1024.0], [99.0, 64.5], [99.0, 64.5]] {
        tuner.pick(&dims).unwrap();
    }
    assert_eq!(tuner.misses_csv(), "rows,cols,count\n99,64.5,2\n2,1000000,1\n");

    let tuner = tuner_for(&query().stack("=a,\"b\"").only(["short", "tiled:width=64"]), thorough());
    tuner.measure(&[3.0, 100.0], |kernel| (*kernel != Sum::Short).then_some(9.3)).unwrap();
    let expected = [
        "rows,cols,device,stack,method,candidate,revision,status,time_us,param_width",
        r#"3,100,card,"'=a,""b""",,short,s1,failed,,"#,
        r#"3,100,card,"'=a,""b""",,tiled,t1,ok,9.3,64"#,
    ];
    assert_eq!(tuner.observations_csv().lines().collect::<Vec<_>>(), expected);
}
