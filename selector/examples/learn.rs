//! Tunes one op of a weight file on the job: `learn WEIGHTS CACHE_FOLDER OP NAME=VALUE...`
//!
//! Nothing is launched. The times are made up, and stand in for those of your own kernels.

use kernelfleet_selector::{Query, Selector, TuneOptions};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let usage = "usage: learn WEIGHTS CACHE_FOLDER OP NAME=VALUE...";
    let [weights, cache, op, fields @ ..] = &arguments[..] else { return Err(usage.into()) };
    let (mut query, mut names, mut shape) = (Query::new(op), Vec::new(), Vec::new());
    for field in fields {
        let (name, value) = field.split_once('=').ok_or(usage)?;
        if let Ok(size) = value.parse() {
            names.push(name);
            shape.push(size);
        } else {
            query = query.label(name, value);
        }
    }

    let options = TuneOptions::default().cache(cache);
    let tuner = Selector::load(weights)?.tuner(&query, &names, |kernel| Some(kernel.id()), options)?;
    let usual_us = tuner.predict(&shape)?.time_us;

    let winner = tuner.measure(&shape, |kernel| {
        eprintln!("timing {kernel}");
        Some(usual_us)
    })?;
    eprintln!("the winner is {winner}");

    // In service, the winner turns twice as slow.
    for launch in 0..100 {
        let kernel = tuner.explore(&shape)?;
        let time_us = if kernel == winner && launch >= 50 { 2.0 * usual_us } else { usual_us };
        tuner.observe(&shape, &kernel, time_us)?;
    }
    tuner.notices().iter().for_each(|notice| eprintln!("{notice}"));
    tuner.save()?;
    print!("{}", tuner.misses_csv());
    Ok(())
}
