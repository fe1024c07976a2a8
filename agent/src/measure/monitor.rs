//! Watches a GPU through NVML. That needs no CUDA context, so the agent does it itself, with or without a worker.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use kernelfleet_ops::Conditions;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::disturbance::Look;

/// The GPU is in trouble, whatever its clock reads at this instant.
const SLOWDOWNS: ThrottleReasons = ThrottleReasons::HW_SLOWDOWN
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN)
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN);

/// A healthy GPU under heavy load sits at its power cap. A 70 W card may then run at its base clock, which is little
/// over this share of its top one.
const CAPPED_CLOCK_SHARE: f64 = 1.0 / 3.0;
/// Under a cap that its owner has lowered, a card stands for its model only while it stays near its top clock.
const LOWERED_CAP_CLOCK_SHARE: f64 = 0.75;

/// The library, loaded once, or why it cannot be.
pub(super) fn nvml() -> Result<&'static Nvml, &'static str> {
    static NVML: LazyLock<Result<Nvml, String>> = LazyLock::new(|| {
        Nvml::init().map_err(|error| match error {
            NvmlError::LibloadingError(_) => "libnvidia-ml.so.1 was not found".to_owned(),
            other => format!("NVML did not start: {other}"),
        })
    });
    NVML.as_ref().map_err(String::as_str)
}

pub(super) struct Monitor {
    /// Knows the processes of a MIG slice, as apart from its neighbours'.
    unit: Device<'static>,
    /// A MIG slice's card, which has the clocks and the sensors.
    card: Option<Device<'static>>,
}

impl Monitor {
    /// By UUID, since NVML and CUDA number GPUs differently.
    pub fn open(uuid: &str) -> Result<Self, String> {
        let unit = nvml()?.device_by_uuid(uuid).map_err(|error| format!("NVML does not know {uuid}: {error}"))?;
        let card = uuid.starts_with("MIG-").then(|| unit.mig_parent_device().ok()).flatten();
        Ok(Self { unit, card })
    }

    /// `ours` are the live processes that we started, each the leader of a group. What NVML refuses to say is left out.
    pub fn look(&self, ours: &[u32]) -> Look {
        let card = self.card.as_ref().unwrap_or(&self.unit);
        let listed = self.unit.running_compute_processes().ok();
        let conditions = Conditions {
            sm_clock_mhz: card.clock_info(Clock::SM).ok().map(f64::from),
            memory_clock_mhz: card.clock_info(Clock::Memory).ok().map(f64::from),
            power_w: card.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
            temperature_c: card.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
            other_processes: listed.map(|listed| strangers(listed.iter().map(|process| process.pid), ours, group_of)),
        };
        let clock_share = || Some(conditions.sm_clock_mhz? / f64::from(card.max_clock_info(Clock::SM).ok()?));
        let is_lowered = || Some(card.enforced_power_limit().ok()? < card.power_management_limit_default().ok()?);
        let is_slow = || is_too_slow(clock_share(), is_lowered() == Some(true));
        let throttled = card.current_throttle_reasons().is_ok_and(|reasons| is_throttled(reasons, is_slow));
        Look { conditions, throttled }
    }
}

fn is_throttled(reasons: ThrottleReasons, is_slow: impl Fn() -> bool) -> bool {
    reasons.intersects(SLOWDOWNS) || (reasons.contains(ThrottleReasons::SW_POWER_CAP) && is_slow())
}

fn is_too_slow(clock_share: Option<f64>, cap_is_lowered: bool) -> bool {
    clock_share.is_some_and(|share| share < if cap_is_lowered { LOWERED_CAP_CLOCK_SHARE } else { CAPPED_CLOCK_SHARE })
}

/// In a container NVML may list the host's PIDs. If none is ours, each of our processes is taken to be one of them.
fn strangers(listed: impl Iterator<Item = u32>, ours: &[u32], group_of: impl Fn(u32) -> Option<u32>) -> u32 {
    let listed: BTreeSet<u32> = listed.collect();
    let recognised = listed.iter().filter(|pid| group_of(**pid).is_some_and(|group| ours.contains(&group))).count();
    listed.len().saturating_sub(if recognised > 0 { recognised } else { ours.len() }) as u32
}

fn group_of(pid: u32) -> Option<u32> {
    // SAFETY: the call only reads. Zero would mean this process.
    unsafe { libc::getpgid(i32::try_from(pid).ok().filter(|pid| *pid > 0)?) }.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::{ThrottleReasons, is_throttled, is_too_slow, strangers};

    #[test]
    fn a_power_cap_counts_only_when_it_costs_much_of_the_clock() {
        let capped = |share, lowered| is_throttled(ThrottleReasons::SW_POWER_CAP, || is_too_slow(share, lowered));
        assert_eq!([Some(0.2), Some(0.5), None].map(|share| capped(share, false)), [true, false, false]);
        assert_eq!([Some(0.5), Some(0.9)].map(|share| capped(share, true)), [true, false]);
        assert!(is_throttled(ThrottleReasons::HW_THERMAL_SLOWDOWN, || false));
        let locked_or_idle = ThrottleReasons::APPLICATIONS_CLOCKS_SETTING | ThrottleReasons::GPU_IDLE;
        assert!(!is_throttled(locked_or_idle, || true));
    }

    #[test]
    fn our_own_processes_are_not_strangers_under_any_pid() {
        // 10 is the worker, 20 is a command, and 21 is its child. The host's PIDs are from 1000 up.
        let count = |listed: &[u32], ours: &[u32]| {
            strangers(listed.iter().copied(), ours, |pid| (pid < 1000).then_some(pid / 10 * 10))
        };
        assert_eq!(count(&[10, 20, 21], &[10, 20]), 0);
        assert_eq!(count(&[10, 30], &[10, 20]), 1);
        assert_eq!([count(&[1000], &[10]), count(&[1000, 1001], &[10]), count(&[], &[10])], [0, 1, 0]);
        assert_eq!(count(&[1000], &[]), 1);
    }
}
