//! The adaptive tuner, on simulated latencies.

use std::time::Duration;

use kernelfleet_advisor::{AdaptiveError, AdaptiveTuner, LatencyTarget, Statistic, Trigger};

use crate::simulated_server::{NOISES, Noise, START, STATISTICS, Server, Traffic};

const SEEDS: u64 = 20;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn every_traffic() -> impl Iterator<Item = (Traffic, u64, String)> {
    let kinds = STATISTICS.into_iter().flat_map(|statistic| NOISES.map(|noise| (statistic, noise)));
    kinds.flat_map(|(statistic, noise)| {
        let traffic = Traffic::new(statistic, noise);
        (0..SEEDS).map(move |seed| (traffic, seed, format!("{statistic:?}, {noise:?}, seed {seed}")))
    })
}

fn p95_server(seed: u64) -> Server {
    Server::new(Traffic::new(Statistic::P95, Noise::Independent), 0.0, seed)
}

fn tuner(statistic: Statistic, running: &'static str) -> AdaptiveTuner<&'static str> {
    let configurations = [("large", ms(40)), ("small", ms(10)), ("medium", ms(20))];
    AdaptiveTuner::new(LatencyTarget::new(statistic, ms(50)), configurations, &running).unwrap()
}

#[test]
fn steady_simulated_noise_causes_no_switch() {
    for (traffic, seed, case) in every_traffic() {
        for load in [0.7, 0.85] {
            assert_eq!(Server::new(traffic, 0.1, seed).serve(load, 30.0), [], "{case}");
        }
    }
}

#[test]
fn after_a_simulated_load_step_the_target_is_met_again_and_the_room_is_taken_back() {
    for (traffic, seed, case) in every_traffic() {
        let mut server = Server::new(traffic, 0.05, seed);
        server.serve(0.7, 3.1);
        let switches = server.serve(1.9, 20.0);
        assert!((1..=2).contains(&switches.len()) && switches[0].0 <= 2.0, "{case}: {switches:?}");
        assert!((0.5..=1.0).contains(&server.share_of_limit(1.9)), "{case}: {switches:?}");
        server.serve(0.6, 20.0);
        assert!((0.45..=1.0).contains(&server.share_of_limit(0.6)), "{case}");
    }
}

#[test]
fn a_slight_but_lasting_miss_is_noticed() {
    let mut server = p95_server(0);
    assert_eq!(server.serve(1.06, 30.0).len(), 1);
    assert_eq!(*server.tuner.running(), START - 1);
}

#[test]
fn bursts_of_half_a_window_are_ridden_out() {
    let mut server = p95_server(0);
    for _ in 0..50 {
        assert_eq!((server.serve(0.8, 4.1), server.serve(20.0, 0.5)), (vec![], vec![]));
    }
}

#[test]
fn a_configuration_that_is_far_slower_than_expected_is_retried_ever_more_seldom() {
    let mut server = p95_server(0);
    server.costs[START + 1..].iter_mut().for_each(|cost| *cost *= 2.5);
    let climbs: Vec<f64> = server.serve(0.55, 3000.0).iter().filter(|it| it.1 > 1.0).map(|it| it.0).collect();
    assert!((2..=5).contains(&climbs.len()), "{climbs:?}");
    assert!(climbs.windows(3).all(|at| at[2] - at[1] > 2.0 * (at[1] - at[0])), "{climbs:?}");
    assert_eq!(*server.tuner.running(), START);
}

#[test]
fn a_spike_that_ends_with_the_switch_does_not_hold_the_tuner_down_for_ever() {
    let mut server = p95_server(0);
    server.serve(0.7, 2.0);
    assert_eq!(server.serve(2.0, 1.0).len(), 1);
    server.serve(0.7, 80.0);
    assert_eq!(*server.tuner.running(), START);
}

#[test]
fn a_load_that_swings_as_fast_as_the_tuner_could_is_not_chased() {
    let mut server = p95_server(0);
    let switches: usize = (0..100).map(|_| server.serve(0.6, 1.5).len() + server.serve(1.3, 1.5).len()).sum();
    assert!(switches <= 3 && server.share_of_limit(1.3) <= 1.0, "{switches}");
}

#[test]
fn the_profile_covers_the_latest_window() {
    let mut tuner = tuner(Statistic::P95, "small");
    assert_eq!(tuner.profile(), None);
    for latency in std::iter::repeat_n(9000, 70).chain((1..=200).rev()) {
        tuner.observe(ms(latency));
    }
    let profile = tuner.profile().unwrap();
    assert_eq!((profile.count, profile.mean), (200, Duration::from_micros(100_500)));
    assert_eq!([profile.p50, profile.p95, profile.p99], [100, 190, 198].map(ms));
}

#[test]
fn a_proposal_changes_nothing_until_it_is_taken_up_and_is_repeated_once_a_window() {
    let mut tuner = tuner(Statistic::Mean, "large");
    let proposals: Vec<_> = (1..=700).filter_map(|at| Some((at, tuner.observe(ms(120))?))).collect();
    assert_eq!(proposals.iter().map(|it| it.0).collect::<Vec<_>>(), [250, 450, 650]);
    let proposal = &proposals[0].1;
    assert_eq!((proposal.configuration, proposal.trigger, proposal.estimated), ("small", Trigger::Missed, ms(30)));
    assert_eq!(*tuner.running(), "large");
    tuner.switched_to(&"small").unwrap();
    assert_eq!((*tuner.running(), tuner.profile()), ("small", None));

    let proposal = (0..2000).find_map(|_| tuner.observe(ms(15))).unwrap();
    assert_eq!((proposal.configuration, proposal.trigger), ("medium", Trigger::RoomToSpare));
}

#[test]
fn the_ends_of_the_ladder_and_extreme_latencies_propose_nothing_impossible() {
    for statistic in STATISTICS {
        let mut fastest = tuner(statistic, "small");
        assert_eq!((0..3000).find_map(|_| fastest.observe(Duration::MAX)), None);
        assert!(fastest.is_overloaded() && fastest.profile().unwrap().mean == Duration::MAX);
        assert_eq!((0..1000).find_map(|_| fastest.observe(ms(50))), None);
        assert!(!fastest.is_overloaded());
        let mut slowest = tuner(statistic, "large");
        assert_eq!((0..9000).find_map(|_| slowest.observe(Duration::ZERO)), None);
    }
}

#[test]
fn bad_settings_are_refused() {
    let target = LatencyTarget::new(Statistic::P99, ms(50));
    let refusal = |target, list: &[(u32, Duration)]| AdaptiveTuner::new(target, list.to_vec(), &1).unwrap_err();
    let good = [(1, ms(1))];
    assert_eq!(refusal(LatencyTarget::new(Statistic::P99, ms(0)), &good), AdaptiveError::ZeroLimit);
    assert!(matches!(refusal(target.window(399), &good), AdaptiveError::Window { least: 400, .. }));
    assert!(matches!(refusal(target.headroom(f64::NAN), &good), AdaptiveError::Headroom(_)));
    assert_eq!(refusal(target, &[]), AdaptiveError::UnknownConfiguration);
    assert_eq!(refusal(target, &[(1, ms(0))]), AdaptiveError::ZeroLatency);
    assert_eq!(refusal(target, &[(1, ms(1)), (1, ms(2))]), AdaptiveError::Repeated);
}
