//! Prints every kind of answer, bit for bit, for each `m n k` on standard input: `answers WEIGHTS`.
//!
//! tests/outside/bindings has the same program in C and in Python, and compares the three.

use kernelfleet_selector::{Exploration, Kernel, Pick, Query, Selector, TuneOptions};

/// The caller lacks the largest tile.
fn number(kernel: Kernel<'_>) -> Option<i32> {
    let [block, warps] = ["block_m", "num_warps"].map(|name| kernel.param(name).unwrap_or(0.0) as i32);
    (block < 128).then_some(block + warps)
}

/// Made up, and unlike what the weights were trained on. One kernel cannot run an odd `m`.
fn time_us(kernel: i32, dims: &[f64]) -> Option<f64> {
    let m = dims[0] as i32;
    (kernel != 18 || m % 2 == 0).then_some(f64::from(20 + (kernel * 7 + m) % 13))
}

fn show(pick: &Pick<i32>) {
    let [time, low, high] = [pick.time_us, pick.interval_us.0, pick.interval_us.1].map(f64::to_bits);
    println!("{} {} {time:x} {low:x} {high:x}", pick.kernel, pick.basis);
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let selector = Selector::load(std::env::args().nth(1).ok_or("give the path of a weight file")?)?;
    let (query, names) = (Query::new("matmul").label("dtype", "f32"), ["m", "n", "k"]);
    let picker = selector.picker(&query, &names, number)?;
    let options = TuneOptions::default().seed(7).exploration(Exploration::Thompson);
    let options = options.capacity(100).max_timings(3).tolerance(0.001).max_slowdown(3.0);
    let tuner = selector.tuner(&query, &names, number, options)?;

    for line in std::io::stdin().lines() {
        let dims = line?.split(' ').map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        match picker.pick(&dims) {
            Ok(kernel) => println!("pick {kernel}"),
            Err(error) => {
                println!("error {error}");
                continue;
            }
        }
        show(&picker.predict(&dims)?);
        picker.top(&dims, 3)?.iter().for_each(show);
        picker.explain(&dims)?.iter().for_each(|line| println!("{line}"));
        let tried = tuner.explore(&dims)?;
        if let Some(time) = time_us(tried, &dims) {
            tuner.observe(&dims, &tried, time)?;
        }
        let winner = tuner.measure(&dims, |kernel| time_us(*kernel, &dims))?;
        println!("tuned {tried} {winner} {}", tuner.pick(&dims)?);
        show(&tuner.predict(&dims)?);
        tuner.notices().iter().for_each(|notice| println!("{notice}"));
    }
    print!("{}", tuner.misses_csv());
    Ok(())
}
