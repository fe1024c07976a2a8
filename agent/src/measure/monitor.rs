//! Watches a GPU through NVML. That needs no CUDA context, so the agent does it itself, with or without a worker.

use std::collections::BTreeSet;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Instant;

use kernelfleet_ops::Conditions;
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::claims::{Claims, Processes};
use super::disturbance::Look;
use super::family::{self, Family};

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

/// The compute processes on a unit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Company {
    pub strangers: u32,
    /// Whether one of ours is listed although we have ended them all.
    pub is_leaving: bool,
    /// What ours hold, contexts included.
    pub our_bytes: u64,
}

pub(crate) struct Monitor {
    /// Knows the processes of a MIG slice, as apart from its neighbours'.
    unit: Device<'static>,
    /// A MIG slice's card, which has the clocks and the sensors.
    card: Option<Device<'static>>,
    family: Family,
    claims: Mutex<Claims>,
}

impl Monitor {
    /// By UUID, since NVML and CUDA number GPUs differently.
    pub(super) fn open(uuid: &str, family: Family) -> Result<Self, String> {
        let unit = nvml()?.device_by_uuid(uuid).map_err(|error| format!("NVML does not know {uuid}: {error}"))?;
        let card = uuid.starts_with("MIG-").then(|| unit.mig_parent_device().ok()).flatten();
        Ok(Self { unit, card, family, claims: Mutex::default() })
    }

    pub fn company(&self) -> Result<Company, NvmlError> {
        // Held across the query, so that an older list never undoes the claims of a newer one.
        let mut claims = self.claims.lock().unwrap_or_else(PoisonError::into_inner);
        let mut listed = self.unit.running_compute_processes()?;
        listed.sort_by_key(|process| process.pid);
        listed.dedup_by_key(|process| process.pid);
        let groups = Groups(self.family.groups());
        claims.update(&Vec::from_iter(listed.iter().map(|process| process.pid)), &groups, Instant::now());
        let (ours, strangers): (Vec<_>, Vec<_>) = listed.into_iter().partition(|process| claims.is_ours(process.pid));
        let bytes = ours.iter().map(|process| match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => bytes,
            UsedGpuMemory::Unavailable => 0,
        });
        let is_leaving = groups.0.is_empty() && !ours.is_empty();
        Ok(Company { strangers: strangers.len() as u32, is_leaving, our_bytes: bytes.sum() })
    }

    /// What NVML refuses to say is left out.
    pub(super) fn look(&self) -> Look {
        let card = self.card.as_ref().unwrap_or(&self.unit);
        let conditions = Conditions {
            sm_clock_mhz: card.clock_info(Clock::SM).ok().map(f64::from),
            memory_clock_mhz: card.clock_info(Clock::Memory).ok().map(f64::from),
            power_w: card.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
            temperature_c: card.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
            other_processes: self.company().ok().map(|company| company.strangers),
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

/// A family at one instant.
struct Groups(BTreeSet<u32>);

impl Processes for Groups {
    fn exists(&self, pid: u32) -> bool {
        family::group_of(pid).is_some()
    }

    fn is_ours(&self, pid: u32) -> bool {
        !self.0.is_empty() && family::belongs_to(pid, &self.0)
    }

    fn cuda_users(&self) -> Vec<u32> {
        let members = if self.0.is_empty() { Vec::new() } else { family::members(&self.0) };
        members.into_iter().filter(|pid| family::has_loaded_cuda(*pid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{ThrottleReasons, is_throttled, is_too_slow};

    #[test]
    fn a_power_cap_counts_only_when_it_costs_much_of_the_clock() {
        let capped = |share, lowered| is_throttled(ThrottleReasons::SW_POWER_CAP, || is_too_slow(share, lowered));
        assert_eq!([Some(0.2), Some(0.5), None].map(|share| capped(share, false)), [true, false, false]);
        assert_eq!([Some(0.5), Some(0.9)].map(|share| capped(share, true)), [true, false]);
        assert!(is_throttled(ThrottleReasons::HW_THERMAL_SLOWDOWN, || false));
        let locked_or_idle = ThrottleReasons::APPLICATIONS_CLOCKS_SETTING | ThrottleReasons::GPU_IDLE;
        assert!(!is_throttled(locked_or_idle, || true));
    }
}
