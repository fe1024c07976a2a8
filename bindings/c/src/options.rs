//! A tuner's settings.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use kernelfleet_selector::{Exploration, TuneOptions};

use crate::arguments::{given, path};
use crate::results::{free, new_handle};
use crate::status::{Failure, KfStatus, guard};

/// How a tuner learns. Numbers out of range are clamped. While one thread changes it, no other may use it.
pub struct KfOptions(pub TuneOptions);

/// Tries the kernel whose time might be lowest. The default.
pub const KF_EXPLORATION_UCB: i32 = 0;
/// Tries each kernel as often as it is likely to be the best.
pub const KF_EXPLORATION_THOMPSON: i32 = 1;

/// A failed change leaves the options as they were.
fn change(options: Option<&mut KfOptions>, how: impl FnOnce(TuneOptions) -> Result<TuneOptions, Failure>) -> KfStatus {
    guard(|| {
        let options = given(options, "options")?;
        options.0 = how(options.0.clone())?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn kf_options_new(out: Option<&mut MaybeUninit<*mut KfOptions>>) -> KfStatus {
    new_handle(out, || Ok(KfOptions(TuneOptions::default())))
}

/// Keeps what is learned in this folder, which processes may share. By default, nothing is kept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_options_cache(options: Option<&mut KfOptions>, folder: *const c_char) -> KfStatus {
    // SAFETY: the header's rules.
    change(options, |options| Ok(options.cache(unsafe { path(folder, "folder") }?)))
}

/// How many problems are remembered.
#[unsafe(no_mangle)]
pub extern "C" fn kf_options_capacity(options: Option<&mut KfOptions>, problems: usize) -> KfStatus {
    change(options, |options| Ok(options.capacity(problems)))
}

#[unsafe(no_mangle)]
pub extern "C" fn kf_options_seed(options: Option<&mut KfOptions>, seed: u64) -> KfStatus {
    change(options, |options| Ok(options.seed(seed)))
}

/// The most timings that `kf_tuner_measure` asks for on one problem.
#[unsafe(no_mangle)]
pub extern "C" fn kf_options_max_timings(options: Option<&mut KfOptions>, timings: usize) -> KfStatus {
    change(options, |options| Ok(options.max_timings(timings)))
}

/// The expected share of time lost that is not worth a timing.
#[unsafe(no_mangle)]
pub extern "C" fn kf_options_tolerance(options: Option<&mut KfOptions>, share: f64) -> KfStatus {
    change(options, |options| Ok(options.tolerance(share)))
}

/// One of `KF_EXPLORATION_*`.
#[unsafe(no_mangle)]
pub extern "C" fn kf_options_exploration(options: Option<&mut KfOptions>, exploration: i32) -> KfStatus {
    change(options, |options| match exploration {
        KF_EXPLORATION_UCB => Ok(options.exploration(Exploration::Ucb)),
        KF_EXPLORATION_THOMPSON => Ok(options.exploration(Exploration::Thompson)),
        other => Err(Failure::argument("exploration", &format!("is {other}: pass one of KF_EXPLORATION_*"))),
    })
}

/// `kf_tuner_explore` never picks what it expects to be more than this many times slower than the best.
#[unsafe(no_mangle)]
pub extern "C" fn kf_options_max_slowdown(options: Option<&mut KfOptions>, times: f64) -> KfStatus {
    change(options, |options| Ok(options.max_slowdown(times)))
}

#[unsafe(no_mangle)]
pub extern "C" fn kf_options_free(options: Option<Box<KfOptions>>) {
    free(options);
}
