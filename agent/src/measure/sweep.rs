//! Times the candidates of one problem in turns, so that a drift in the machine's speed touches them all alike.

use std::time::Duration;

use kernelfleet_kernels::rig::Fault;

use super::process::Stop;
use super::readings::Readings;

/// What became of one candidate.
#[derive(Debug, Default)]
pub(super) struct Entry {
    pub readings: Readings,
    pub fault: Option<Fault>,
    pub busy: Duration,
}

/// What a sweep asks of the device. Candidates are known by position, and each call adds its cost to `busy`.
pub(super) trait Timer {
    fn check(&mut self, candidate: usize, busy: &mut Duration) -> Result<(), Stop>;
    fn time(&mut self, candidate: usize, busy: &mut Duration) -> Result<f64, Stop>;
}

/// Never fails with [`Stop::Fault`]: a fault ends one candidate alone.
pub(super) fn sweep(candidates: usize, timer: &mut impl Timer) -> Result<Vec<Entry>, Stop> {
    let mut entries: Vec<Entry> = (0..candidates).map(|_| Entry::default()).collect();
    // Checks come first. They are also the warm-up, and most restarts are over before any timing starts.
    for (index, entry) in entries.iter_mut().enumerate() {
        let outcome = timer.check(index, &mut entry.busy);
        entry.absorb(outcome)?;
    }
    for round in 0.. {
        let mut due = due(&entries);
        if due.is_empty() {
            break;
        }
        // No candidate always follows the same one.
        if round % 2 == 1 {
            due.reverse();
        }
        for index in due {
            let entry = &mut entries[index];
            let outcome = timer.time(index, &mut entry.busy).map(|time_us| entry.readings.add(time_us));
            entry.absorb(outcome)?;
        }
    }
    Ok(entries)
}

/// Decided afresh each round, so a loser comes back if the leader turns out to be slower, or fails.
fn due(entries: &[Entry]) -> Vec<usize> {
    let sound = || entries.iter().enumerate().filter(|(_, entry)| entry.fault.is_none());
    let leader_us = sound().filter_map(|(_, entry)| entry.readings.median_us()).fold(f64::INFINITY, f64::min);
    sound().filter(|(_, entry)| !entry.readings.are_enough(leader_us)).map(|(index, _)| index).collect()
}

impl Entry {
    fn absorb(&mut self, outcome: Result<(), Stop>) -> Result<(), Stop> {
        match outcome {
            Err(Stop::Fault(fault)) => self.fault = Some(fault),
            other => other?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kernelfleet_kernels::rig::Fault;
    use kernelfleet_ops::Status;

    use super::{Stop, Timer, sweep};

    /// Each candidate gives its times in order and then crashes. One without times is wrong.
    struct Script {
        times: Vec<Vec<f64>>,
        order: Vec<usize>,
    }

    impl Timer for Script {
        fn check(&mut self, candidate: usize, _: &mut Duration) -> Result<(), Stop> {
            if self.times[candidate].is_empty() { Err(Stop::Fault(Fault::new(Status::Wrong, ""))) } else { Ok(()) }
        }

        fn time(&mut self, candidate: usize, _: &mut Duration) -> Result<f64, Stop> {
            self.order.push(candidate);
            self.times[candidate].pop().ok_or(Stop::Fault(Fault::new(Status::Crash, "")))
        }
    }

    #[test]
    fn takes_turns_and_never_times_a_wrong_candidate() {
        let mut script = Script { times: vec![vec![10.0; 9], vec![], vec![11.0; 9], vec![90.0; 9]], order: vec![] };
        let entries = sweep(4, &mut script).unwrap();
        assert_eq!(script.order, [0, 2, 3, 3, 2, 0, 0, 2, 2, 0, 0, 2]);
        assert_eq!(entries[1].fault.as_ref().unwrap().status, Status::Wrong);
    }

    #[test]
    fn a_loser_is_timed_in_full_once_the_leader_crashes() {
        let entries = sweep(2, &mut Script { times: vec![vec![10.0; 3], vec![90.0; 9]], order: vec![] }).unwrap();
        assert_eq!(entries[0].fault.as_ref().unwrap().status, Status::Crash);
        assert_eq!(entries[1].readings.spread().launches, Some(5));
    }
}
