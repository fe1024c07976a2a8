//! How errors and panics become a status and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use kernelfleet_selector::{LoadError, SelectError};

use crate::results::c_string;

/// How a call ended. Later versions may add values: treat all but `KF_STATUS_OK` as failure.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KfStatus {
    Ok = 0,
    /// A null pointer, text that is not UTF-8, or a size or value that the function does not know.
    InvalidArgument = 1,
    /// A bug in the library. Handles can still be used and freed.
    Panic = 2,
    /// A failure that has no status of its own.
    Other = 3,
    /// The library was built without this feature.
    #[cfg_attr(feature = "builtin", expect(dead_code))]
    Unsupported = 4,
    /// The weight file cannot be read.
    Unreadable = 10,
    TooLarge = 11,
    NotWeights = 12,
    Truncated = 13,
    Damaged = 14,
    /// The weight file needs a newer library.
    TooNew = 15,
    UnknownOp = 20,
    /// The weight file knows several devices, and the query names none.
    DeviceNeeded = 21,
    /// A dim, a label or an observation is missing, unknown or out of range.
    BadProblem = 22,
    /// None of your kernels can run the problem.
    NothingRuns = 23,
    /// You have none of the weight file's candidates.
    NoneOffered = 24,
    /// In strict mode: the stack, the method or a revision is not the one measured.
    Stale = 25,
    /// In strict mode: the problem lies outside what was measured.
    Unmeasured = 26,
    /// The tuner's cache cannot be written.
    Cache = 30,
}

pub struct Failure {
    pub status: KfStatus,
    pub message: String,
}

impl Failure {
    #[cold]
    pub fn argument(name: &str, fault: &str) -> Self {
        Self { status: KfStatus::InvalidArgument, message: format!("`{name}` {fault}") }
    }
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        let status = match error {
            LoadError::Unreadable { .. } => KfStatus::Unreadable,
            LoadError::TooLarge { .. } => KfStatus::TooLarge,
            LoadError::NotWeights(_) => KfStatus::NotWeights,
            LoadError::Truncated { .. } => KfStatus::Truncated,
            LoadError::Damaged(_) => KfStatus::Damaged,
            LoadError::TooNew(_) => KfStatus::TooNew,
            _ => KfStatus::Other,
        };
        Self { status, message: error.to_string() }
    }
}

impl From<SelectError> for Failure {
    fn from(error: SelectError) -> Self {
        let status = match error {
            SelectError::UnknownOp { .. } => KfStatus::UnknownOp,
            SelectError::DeviceNeeded { .. } => KfStatus::DeviceNeeded,
            SelectError::BadProblem(_) => KfStatus::BadProblem,
            SelectError::NothingRuns { .. } => KfStatus::NothingRuns,
            SelectError::NoneOffered { .. } => KfStatus::NoneOffered,
            SelectError::Stale(_) => KfStatus::Stale,
            SelectError::Unmeasured { .. } => KfStatus::Unmeasured,
            _ => KfStatus::Other,
        };
        Self { status, message: error.to_string() }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The body of every exported function that can fail or panic.
#[inline]
pub fn guard(call: impl FnOnce() -> Result<(), Failure>) -> KfStatus {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => KfStatus::Ok,
        Ok(Err(failure)) => record(failure),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            let message = format!("a bug in kernelfleet: {}", text.unwrap_or("it gave no message"));
            record(Failure { status: KfStatus::Panic, message })
        }
    }
}

#[cold]
fn record(failure: Failure) -> KfStatus {
    // An exit handler may call after the thread's storage is gone. It still gets the status.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&failure.message)));
    failure.status
}

/// Why this thread's latest failed call failed; empty if none has. Valid until another fails, or the thread ends.
#[unsafe(no_mangle)]
pub extern "C" fn kf_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
