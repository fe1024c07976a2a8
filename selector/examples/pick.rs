//! Picks a matmul kernel for a growing batch: `cargo run -p kernelfleet-selector --example pick -- WEIGHTS`

use kernelfleet_selector::{Query, Selector};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("give the path of a weight file")?;
    let selector = Selector::load(path)?;

    for m in [1.0, 16.0, 256.0] {
        // Add .device("h100_sxm") when the file knows more than one device.
        let query = Query::new("matmul").dim("m", m).dim("n", 512.0).dim("k", 512.0).label("dtype", "f32");
        let pick = selector.select(&query)?.pick();
        let (low, high) = pick.interval_us();
        println!("m={m}: {}, {:.1} us ({low:.1} to {high:.1}, {})", pick.candidate(), pick.time_us(), pick.basis());
    }
    Ok(())
}
