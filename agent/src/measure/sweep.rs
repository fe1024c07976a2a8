//! Times the candidates of one problem in turns, so that a drift in the machine's speed touches them all alike.

use std::time::Duration;

use kernelfleet_kernels::rig::Fault;

use super::process::Stop;
use super::readings::{Effort, Readings};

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

/// Checks come first. They are also each kernel's warm-up, and most restarts are over before any timing starts.
///
/// Like [`time`], this never fails with [`Stop::Fault`]: a fault ends one candidate alone.
pub(super) fn check(candidates: usize, timer: &mut impl Timer) -> Result<Vec<Entry>, Stop> {
    let mut entries: Vec<Entry> = (0..candidates).map(|_| Entry::default()).collect();
    for (index, entry) in entries.iter_mut().enumerate() {
        let outcome = timer.check(index, &mut entry.busy);
        entry.absorb(outcome)?;
    }
    Ok(entries)
}

/// Replaces the readings of every sound candidate.
pub(super) fn time(entries: &mut [Entry], effort: &Effort, timer: &mut impl Timer) -> Result<(), Stop> {
    entries.iter_mut().for_each(|entry| entry.readings = Readings::default());
    for round in 0.. {
        let mut due = due(entries, effort);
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
    Ok(())
}

/// Decided afresh each round, so a loser comes back if the leader turns out to be slower, or fails.
fn due(entries: &[Entry], effort: &Effort) -> Vec<usize> {
    let sound = || entries.iter().enumerate().filter(|(_, entry)| entry.fault.is_none());
    let leader_us = sound().filter_map(|(_, entry)| entry.readings.median_us()).fold(f64::INFINITY, f64::min);
    sound().filter(|(_, entry)| !entry.readings.are_enough(effort, leader_us)).map(|(index, _)| index).collect()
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

    use super::{Entry, Stop, Timer};
    use crate::measure::readings::SWEEP;

    fn sweep(candidates: usize, script: &mut Script) -> Result<Vec<Entry>, Stop> {
        let mut entries = super::check(candidates, script)?;
        super::time(&mut entries, &SWEEP, script).map(|()| entries)
    }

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
    fn a_repeat_keeps_none_of_the_earlier_readings() {
        let mut script = Script { times: vec![[[10.0; 5], [90.0; 5]].concat()], order: vec![] };
        let mut entries = sweep(1, &mut script).unwrap();
        assert_eq!(entries[0].readings.median_us(), Some(90.0));
        super::time(&mut entries, &SWEEP, &mut script).unwrap();
        assert_eq!(entries[0].readings.spread().p99_us, Some(10.0));
    }

    #[test]
    fn a_loser_is_timed_in_full_once_the_leader_crashes() {
        let entries = sweep(2, &mut Script { times: vec![vec![10.0; 3], vec![90.0; 9]], order: vec![] }).unwrap();
        assert_eq!(entries[0].fault.as_ref().unwrap().status, Status::Crash);
        assert_eq!(entries[1].readings.spread().launches, Some(5));
    }
}
