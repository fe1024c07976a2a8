//! Which of the processes that NVML lists are our own.
//!
//! In a container NVML may list the host's ids, which mean nothing here. Each of our processes that has loaded CUDA
//! then accounts for one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// NVML may go on listing a process for a moment after it has gone. Short enough to hide nobody for long.
const LINGER: Duration = Duration::from_secs(1);

/// What is known of the processes in our namespace.
pub(super) trait Processes {
    fn exists(&self, pid: u32) -> bool;
    fn is_ours(&self, pid: u32) -> bool;
    /// Ours that may have a context. Slow.
    fn cuda_users(&self) -> Vec<u32>;
}

/// By the ids that NVML lists.
#[derive(Default)]
pub(super) struct Claims {
    ours: BTreeMap<u32, Claim>,
    /// Listed when nothing of ours could account for them, so no later worker can either.
    strangers: BTreeSet<u32>,
}

struct Claim {
    /// Its id in our namespace.
    pid: u32,
    missed_at: Option<Instant>,
}

impl Claims {
    pub fn update(&mut self, listed: &[u32], processes: &impl Processes, now: Instant) {
        let claim = |pid| Claim { pid, missed_at: None };
        self.ours.retain(|id, claim| {
            // A claim under another id is a guess, which must not outlast its process by much.
            let holds = claim.pid == *id || processes.exists(claim.pid);
            listed.contains(id) && (holds || now < *claim.missed_at.get_or_insert(now) + LINGER)
        });
        for id in listed.iter().filter(|id| processes.is_ours(**id)) {
            // A process that is listed under its own id stands for no other.
            self.ours.retain(|_, claim| claim.pid != *id);
            self.ours.insert(*id, claim(*id));
        }
        let is_new = |id: &&u32| !self.is_ours(**id) && !self.strangers.contains(id);
        let foreign = Vec::from_iter(listed.iter().filter(is_new).filter(|id| !processes.exists(**id)));
        if !foreign.is_empty() {
            let mut spare = processes.cuda_users();
            spare.retain(|pid| self.ours.values().all(|claim| claim.pid != *pid));
            self.ours.extend(foreign.into_iter().zip(spare).map(|(id, pid)| (*id, claim(pid))));
        }
        self.strangers = listed.iter().copied().filter(|id| !self.is_ours(*id)).collect();
    }

    pub fn is_ours(&self, listed: u32) -> bool {
        self.ours.contains_key(&listed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::{Claims, LINGER, Processes};

    /// Ours that have loaded CUDA. Ids from 50 to 99 are neighbours in our namespace, and the host's start at 1000.
    struct Ours<'a>(&'a [u32]);

    impl Processes for Ours<'_> {
        fn exists(&self, pid: u32) -> bool {
            self.is_ours(pid) || (50..100).contains(&pid)
        }

        fn is_ours(&self, pid: u32) -> bool {
            self.0.contains(&pid)
        }

        fn cuda_users(&self) -> Vec<u32> {
            self.0.to_vec()
        }
    }

    fn strangers(claims: &mut Claims, listed: &[u32], ours: &[u32], now: Instant) -> usize {
        claims.update(listed, &Ours(ours), now);
        listed.iter().filter(|id| !claims.is_ours(**id)).count()
    }

    #[test]
    fn our_own_processes_are_not_strangers_under_any_pid() {
        let count = |listed, ours| strangers(&mut Claims::default(), listed, ours, Instant::now());
        assert_eq!([count(&[10, 20, 21], &[10, 20, 21]), count(&[1000, 1001], &[10, 20]), count(&[], &[10])], [0; 3]);
        assert_eq!([count(&[50], &[10]), count(&[10, 1000], &[10]), count(&[1000, 1001], &[10])], [1; 3]);
        assert_eq!(count(&[1000], &[]), 1);
    }

    #[test]
    fn a_dead_worker_stays_ours_but_only_for_a_moment_under_a_hosts_pid() {
        for (old, new, in_the_end) in [(10, 11, 0), (1000, 1001, 1)] {
            let (claims, start) = (&mut Claims::default(), Instant::now());
            assert_eq!(strangers(claims, &[old], &[10], start), 0);
            assert_eq!(strangers(claims, &[old, new], &[11], start + LINGER / 2), 0);
            assert_eq!(strangers(claims, &[old, new], &[11], start + LINGER * 2), in_the_end);
        }
    }

    #[test]
    fn one_that_was_there_first_is_not_taken_for_a_starting_worker() {
        let (claims, now) = (&mut Claims::default(), Instant::now());
        assert_eq!([strangers(claims, &[1000], &[], now), strangers(claims, &[1000], &[10], now)], [1, 1]);
    }

    #[test]
    fn a_stranger_taken_for_a_starting_worker_is_found_once_that_has_its_context() {
        for worker in [10, 1001] {
            let (claims, now) = (&mut Claims::default(), Instant::now());
            assert_eq!(strangers(claims, &[1000], &[10], now), 0);
            assert_eq!(strangers(claims, &[1000, worker], &[10], now), 1);
        }
    }
}
