//! kernelfleet's kernel packs: folders that declare the candidates for an op, and the code that launches them.
//!
//! ```
//! use kernelfleet_kernels::{CpuLauncher, HostBuffer, Request};
//!
//! let request = Request::new("matmul").dim("m", 1.0).dim("n", 2.0).dim("k", 2.0).label("dtype", "f32");
//! // The selector gives this name.
//! let mut kernel = CpuLauncher::new().prepare(&request, "cpu_gemm")?;
//! let (a, b, mut c) = ([1f32, 2.0], [3f32, 4.0, 5.0, 6.0], [0f32; 2]);
//! kernel.run([HostBuffer::input(&a), HostBuffer::input(&b), HostBuffer::output(&mut c)])?;
//! assert_eq!(c, [13.0, 16.0]);
//! # Ok::<(), kernelfleet_kernels::LaunchError>(())
//! ```
//!
//! [`CudaLauncher`] does the same on your own CUDA context and stream.

mod cpu;
mod cuda;
mod dtype;
mod footprint;
mod launch;
mod pack;
#[doc(hidden)]
pub mod rig;
mod tolerance;

pub use launch::{BufferSpec, CpuKernel, CpuLauncher, CudaKernel, CudaLauncher, HostBuffer, LaunchError, Request};
pub use pack::{Pack, PackError, PackKind};
