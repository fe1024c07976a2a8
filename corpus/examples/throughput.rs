//! Imports a made-up matmul table and scans it, printing the time and the peak memory of each step.
//!
//!     cargo run --release -p kernelfleet-corpus --example throughput -- 2500000

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::time::Instant;

use kernelfleet_corpus::{Corpus, Import};

fn main() -> Result<(), Box<dyn Error>> {
    let rows: u64 = std::env::args().nth(1).map_or(Ok(250_000), |text| text.parse())?;
    let folder = tempfile::tempdir()?;
    let (files, store) = ([folder.path().join("table.csv")], folder.path().join("corpus").display().to_string());
    let mut table = BufWriter::new(File::create(&files[0])?);
    writeln!(table, "device,dtype,m,n,k,time_us")?;
    for row in 0..rows {
        let (m, n, k) = (1 + row % 97, 32 * (1 + row / 97 % 89), 32 * (1 + row / (97 * 89)));
        writeln!(table, "gpu{},bf16,{m},{n},{k},{:.3}", row % 9, 2.0 + (m * n * k) as f64 / 1e7)?;
    }
    table.flush()?;

    let started = Instant::now();
    Import { files: &files, op: kernelfleet_ops::builtin::op("matmul"), ..Import::default() }.run(&store)?;
    report("import", rows, started);

    let (started, mut scanned) = (Instant::now(), 0);
    Corpus::open(&store)?.scan(|_| scanned += 1)?;
    report("scan", scanned, started);
    Ok(())
}

/// Memory is known on Linux only, where writing 5 to `clear_refs` restarts the peak for the next step.
fn report(step: &str, rows: u64, started: Instant) {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    println!("{step}: {rows} rows in {:.2} s, peak memory {peak}", started.elapsed().as_secs_f64());
    let _ = fs::write("/proc/self/clear_refs", "5");
}
