//! Multiplies f32 rows by a GGUF tensor on the CPU, with every kernel that can, and prints each one's name and result.
//!
//! ```text
//! cargo run -p kernelfleet-kernels --example gguf_product -- q4_k M N K rows.bin tensor.bin
//! ```
//!
//! `rows.bin` holds M x K floats. `tensor.bin` holds N rows of K weights, as a GGUF file stores them.

use std::error::Error;

use kernelfleet_kernels::{CpuLauncher, HostBuffer, Request};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [format, m, n, k, rows, tensor] = arguments.as_slice() else {
        return Err("give a format such as q4_k, then m, n and k, then the files of the rows and the tensor".into());
    };
    let mut request = Request::new("matmul").label("dtype", "f32").label("weight_dtype", format).label("layout", "nt");
    for (name, size) in [("m", m), ("n", n), ("k", k)] {
        request = request.dim(name, size.parse()?);
    }
    let a: Vec<f32> = std::fs::read(rows)?.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    // Every block is a whole number of 16-bit words, and must be aligned as one.
    let b: Vec<u16> = std::fs::read(tensor)?.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect();

    let launcher = CpuLauncher::new();
    for candidate in launcher.candidates(&request)? {
        let mut kernel = launcher.prepare(&request, &candidate)?;
        let mut c = vec![f32::NAN; kernel.buffers()[2].elements()];
        kernel.run([HostBuffer::input(&a), HostBuffer::input(&b), HostBuffer::output(&mut c)])?;
        println!("{candidate} {c:?}");
    }
    Ok(())
}
