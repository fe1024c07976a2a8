//! Launching a pick on a caller's buffers.

#[cfg(test)]
mod composite_tests;
mod cpu;
mod cuda;
mod error;
mod library;
mod request;
#[cfg(test)]
mod tests;

pub use cpu::{CpuKernel, CpuLauncher, HostBuffer};
pub use cuda::{CudaKernel, CudaLauncher};
pub use error::LaunchError;
pub use library::BufferSpec;
pub use request::Request;
