//! Learning on the job.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use kernelfleet_selector::Tuner;

use crate::arguments::{array, given, texts};
use crate::kernel::{KfMapKernel, mapping};
use crate::options::KfOptions;
use crate::query::KfQuery;
use crate::results::{KfPick, PickSlots, free, lines, new_handle, new_string};
use crate::selector::KfSelector;
use crate::status::{Failure, KfStatus, guard};

/// A picker that learns from the times that you give it. Threads may share it.
pub struct KfTuner(pub Tuner<i32>);

/// Times your kernel on the problem at hand, in microseconds. Gives 0 or less if it cannot run, which is remembered.
pub type KfTimeKernel = Option<unsafe extern "C" fn(kernel: i32, user: *mut c_void) -> f64>;

/// As `kf_picker_new`. `options` may be null, for the defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tuner_new(
    selector: Option<&KfSelector>,
    query: Option<&KfQuery>,
    dim_names: *const *const c_char,
    dim_count: usize,
    map: KfMapKernel,
    user: *mut c_void,
    options: Option<&KfOptions>,
    out: Option<&mut MaybeUninit<*mut KfTuner>>,
) -> KfStatus {
    new_handle(out, || {
        let (selector, query) = (given(selector, "selector")?, given(query, "query")?);
        // SAFETY: the header's rules.
        let (dims, kernels) = unsafe { (texts(dim_names, dim_count, "dim_names")?, mapping(map, user)?) };
        let options = options.map(|options| options.0.clone()).unwrap_or_default();
        Ok(KfTuner(selector.0.tuner(&query.0, &dims, kernels, options)?))
    })
}

/// The best kernel by what is known. It times nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tuner_pick(
    tuner: Option<&KfTuner>,
    dims: *const f64,
    dim_count: usize,
    kernel: Option<&mut MaybeUninit<i32>>,
) -> KfStatus {
    guard(|| {
        // SAFETY: the header's rules.
        let (tuner, dims) = (given(tuner, "tuner")?, unsafe { array(dims, dim_count, "dims") }?);
        given(kernel, "kernel")?.write(tuner.0.pick(dims)?);
        Ok(())
    })
}

/// The same kernel, with its time as corrected by what was observed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tuner_predict(
    tuner: Option<&KfTuner>,
    dims: *const f64,
    dim_count: usize,
    pick: *mut KfPick,
    pick_size: usize,
) -> KfStatus {
    guard(|| {
        let (tuner, slots) = (given(tuner, "tuner")?, PickSlots::new(pick, pick_size, "pick")?);
        // SAFETY: the header's rules.
        unsafe { slots.write(0, tuner.0.predict(array(dims, dim_count, "dims")?)?) };
        Ok(())
    })
}

/// Times as many kernels as its doubt warrants, which may be none, and remembers the winner. `time_us` runs on this
/// thread with no lock held.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tuner_measure(
    tuner: Option<&KfTuner>,
    dims: *const f64,
    dim_count: usize,
    time_us: KfTimeKernel,
    user: *mut c_void,
    kernel: Option<&mut MaybeUninit<i32>>,
) -> KfStatus {
    guard(|| {
        // SAFETY: the header's rules.
        let (tuner, dims) = (given(tuner, "tuner")?, unsafe { array(dims, dim_count, "dims") }?);
        let (time_us, kernel) = (given(time_us, "time_us")?, given(kernel, "kernel")?);
        // SAFETY: the caller's own function and data.
        kernel.write(tuner.0.measure(dims, |tried| Some(unsafe { time_us(*tried, user) }))?);
        Ok(())
    })
}

/// A kernel that may be the best. Run it, and pass its time to `kf_tuner_observe`, or call `kf_tuner_fail`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tuner_explore(
    tuner: Option<&KfTuner>,
    dims: *const f64,
    dim_count: usize,
    kernel: Option<&mut MaybeUninit<i32>>,
) -> KfStatus {
    guard(|| {
        // SAFETY: the header's rules.
        let (tuner, dims) = (given(tuner, "tuner")?, unsafe { array(dims, dim_count, "dims") }?);
        given(kernel, "kernel")?.write(tuner.0.explore(dims)?);
        Ok(())
    })
}

/// Learns from one run. A time that is not positive, or a kernel that was never mapped, is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tuner_observe(
    tuner: Option<&KfTuner>,
    dims: *const f64,
    dim_count: usize,
    kernel: i32,
    time_us: f64,
) -> KfStatus {
    // SAFETY: the header's rules.
    guard(|| Ok(given(tuner, "tuner")?.0.observe(unsafe { array(dims, dim_count, "dims") }?, &kernel, time_us)?))
}

/// Learns that a kernel could not run this problem. It is not picked for it again, unless it is seen to run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_tuner_fail(
    tuner: Option<&KfTuner>,
    dims: *const f64,
    dim_count: usize,
    kernel: i32,
) -> KfStatus {
    // SAFETY: the header's rules.
    guard(|| Ok(given(tuner, "tuner")?.0.fail(unsafe { array(dims, dim_count, "dims") }?, &kernel)?))
}

/// Merges what it has learned with the cache, both ways.
#[unsafe(no_mangle)]
pub extern "C" fn kf_tuner_save(tuner: Option<&KfTuner>) -> KfStatus {
    guard(|| {
        let saved = given(tuner, "tuner")?.0.save();
        saved.map_err(|error| Failure { status: KfStatus::Cache, message: error.to_string() })
    })
}

/// The problems that it was unsure of, with counts, as a shapes table for a campaign.
#[unsafe(no_mangle)]
pub extern "C" fn kf_tuner_misses_csv(tuner: Option<&KfTuner>, out: Option<&mut MaybeUninit<*mut c_char>>) -> KfStatus {
    new_string(out, || Ok(given(tuner, "tuner")?.0.misses_csv()))
}

/// The times that it has seen, as a table for `kernelfleet import`.
#[unsafe(no_mangle)]
pub extern "C" fn kf_tuner_observations_csv(
    tuner: Option<&KfTuner>,
    out: Option<&mut MaybeUninit<*mut c_char>>,
) -> KfStatus {
    new_string(out, || Ok(given(tuner, "tuner")?.0.observations_csv()))
}

/// As `kf_picker_stale`.
#[unsafe(no_mangle)]
pub extern "C" fn kf_tuner_stale(tuner: Option<&KfTuner>, out: Option<&mut MaybeUninit<*mut c_char>>) -> KfStatus {
    new_string(out, || Ok(lines(given(tuner, "tuner")?.0.stale())))
}

/// As `kf_picker_swap`.
#[unsafe(no_mangle)]
pub extern "C" fn kf_tuner_swap(tuner: Option<&KfTuner>, selector: Option<&KfSelector>) -> KfStatus {
    guard(|| Ok(given(tuner, "tuner")?.0.swap(&given(selector, "selector")?.0)?))
}

/// Saves first, if it has a cache. To learn whether that works, call `kf_tuner_save`.
#[unsafe(no_mangle)]
pub extern "C" fn kf_tuner_free(tuner: Option<Box<KfTuner>>) {
    free(tuner);
}
