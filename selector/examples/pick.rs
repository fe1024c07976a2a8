//! Picks a matmul kernel for a growing batch: `cargo run -p kernelfleet-selector --example pick -- WEIGHTS`

use kernelfleet_selector::{Kernel, Query, Selector};

/// The kernels that this runtime has.
#[derive(Clone, Copy)]
enum Matmul {
    Gemv,
    Tiled,
}

fn own_kernel(kernel: Kernel<'_>) -> Option<Matmul> {
    match kernel.name() {
        name if name.contains("gemv") => Some(Matmul::Gemv),
        name if name.contains("tiled") || name.contains("blocked") => Some(Matmul::Tiled),
        _ => None,
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a weight file")?;
    // Add .device("h100_sxm") when the file knows more than one device.
    let query = Query::new("matmul").label("dtype", "f32");
    let picker = Selector::load(path)?.picker(&query, &["m", "n", "k"], own_kernel)?;

    for m in [1.0, 16.0, 256.0] {
        let pick = picker.predict(&[m, 512.0, 512.0])?;
        let name = match pick.kernel {
            Matmul::Gemv => "gemv",
            Matmul::Tiled => "tiled",
        };
        let (low, high) = pick.interval_us;
        println!("m={m}: {name}, {:.1} us ({low:.1} to {high:.1})", pick.time_us);
    }
    Ok(())
}
