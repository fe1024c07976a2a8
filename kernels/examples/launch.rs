//! Selects a matmul kernel, launches it on our own buffers, and checks the result.
//!
//! ```text
//! kernelfleet run --out fleet
//! cargo run --release -p kernelfleet-kernels --example launch -- fleet/weights.safetensors [cuda]
//! ```

use std::error::Error;

use cudarc::driver::result as cuda;
use kernelfleet_kernels::{CpuLauncher, CudaLauncher, HostBuffer, Request};
use kernelfleet_selector::{Query, Selector};

type Outcome<T> = Result<T, Box<dyn Error>>;

const M: usize = 5;
const N: usize = 200;
const K: usize = 300;
const DIMS: [(&str, f64); 3] = [("m", M as f64), ("n", N as f64), ("k", K as f64)];

fn main() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let selector = Selector::load(arguments.next().ok_or("give the path of a weight file, and perhaps `cuda`")?)?;
    // Small whole numbers, so that the product is exact in any order of summing.
    let a: Vec<f32> = (0..M * K).map(|at| (at % 7) as f32 - 3.0).collect();
    let b: Vec<f32> = (0..K * N).map(|at| (at % 11) as f32 - 5.0).collect();
    let c = match arguments.next().as_deref() {
        Some("cuda") => on_gpu(&selector, &a, &b)?,
        _ => on_cpu(&selector, &a, &b)?,
    };

    let expected = |at: usize| (0..K).map(|step| a[at / N * K + step] * b[step * N + at % N]).sum::<f32>();
    if let Some(at) = (0..M * N).find(|at| c[*at] != expected(*at)) {
        return Err(format!("c[{at}] is {}, and should be {}", c[at], expected(at)).into());
    }
    println!("all {} elements are right", c.len());
    Ok(())
}

fn select(selector: &Selector, device: &str) -> Outcome<(Request, String)> {
    let query = DIMS.iter().fold(Query::new("matmul"), |query, (name, size)| query.dim(name, *size));
    let request = DIMS.iter().fold(Request::new("matmul"), |request, (name, size)| request.dim(name, *size));
    let pick = selector.select(&query.label("dtype", "f32").device(device))?.pick();
    println!("{} on {device}, predicted to take {:.1} us", pick.candidate(), pick.time_us());
    Ok((request.label("dtype", "f32"), pick.candidate().to_owned()))
}

fn on_cpu(selector: &Selector, a: &[f32], b: &[f32]) -> Outcome<Vec<f32>> {
    let launcher = CpuLauncher::new();
    let (request, candidate) = select(selector, launcher.device_name())?;
    let mut kernel = launcher.prepare(&request, &candidate)?;
    let mut c = vec![0.0; M * N];
    kernel.run([HostBuffer::input(a), HostBuffer::input(b), HostBuffer::output(&mut c)])?;
    Ok(c)
}

/// A runtime has its own context, stream and buffers. Here cudarc makes them, and they last until the process ends.
fn on_gpu(selector: &Selector, a: &[f32], b: &[f32]) -> Outcome<Vec<f32>> {
    // SAFETY: this only loads the driver's library.
    if !unsafe { cudarc::driver::sys::is_culib_present() } {
        return Err("the NVIDIA driver's library was not found".into());
    }
    cuda::init()?;
    // SAFETY: the device comes from the driver.
    unsafe { cuda::ctx::set_current(cuda::primary_ctx::retain(cuda::device::get(0)?)?)? };
    let stream = cuda::stream::create(cuda::stream::StreamKind::NonBlocking)?;

    let launcher = CudaLauncher::new()?;
    let (request, candidate) = select(selector, launcher.device_name())?;
    let kernel = launcher.prepare(&request, &candidate)?;
    let mut c = vec![0.0; M * N];
    // SAFETY: each allocation has the size that the kernel states, and the stream finishes before `c` is read.
    unsafe {
        let buffers = kernel.buffers().iter().map(|buffer| cuda::malloc_sync(buffer.bytes()));
        let buffers = buffers.collect::<Result<Vec<_>, _>>()?;
        let workspace = cuda::malloc_sync(kernel.workspace_bytes().max(1))?;
        cuda::memcpy_htod_async(buffers[0], a, stream)?;
        cuda::memcpy_htod_async(buffers[1], b, stream)?;
        kernel.launch(stream.cast(), &buffers, workspace)?;
        cuda::stream::synchronize(stream)?;
        cuda::memcpy_dtoh_sync(&mut c, buffers[2])?;
    }
    Ok(c)
}
