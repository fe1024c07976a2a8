//! kernelfleet's kernel packs: folders that declare the candidates for an op, and the code that launches them.
//!
//! ```
//! use kernelfleet_kernels::{Pack, PackKind};
//!
//! let pack = Pack::builtin().iter().find(|pack| pack.kind() == PackKind::Native).unwrap();
//! assert_eq!(pack.op_name(), "matmul");
//! assert!(pack.candidate_names().any(|name| name == "cpu_gemm"));
//! ```

mod cpu;
mod cuda;
mod dtype;
mod pack;
#[doc(hidden)]
pub mod rig;
mod tolerance;

pub use pack::{Pack, PackError, PackKind};
