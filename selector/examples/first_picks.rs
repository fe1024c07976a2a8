//! Times a picker on problems that it has not seen, for `benchmarks/selector_speed.py`.
//!
//! `first_picks WEIGHTS` reads a job from each line of its input, as JSON, and answers each on one line.

use std::collections::BTreeMap;
use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use kernelfleet_selector::internal::Surroundings;
use kernelfleet_selector::{Query, SelectError, Selector};
use serde::{Deserialize, Serialize};

/// Problems on one device and with one set of labels.
#[derive(Deserialize)]
struct Job {
    device: String,
    labels: BTreeMap<String, String>,
    /// Each in the order of the op's dims.
    problems: Vec<Vec<f64>>,
    only: Option<Vec<String>>,
}

/// Each list of times has one for each problem.
#[derive(Serialize)]
struct Answer {
    setup_us: f64,
    pick_us: Vec<f64>,
    predict_us: Vec<f64>,
    select_us: Vec<f64>,
    /// Those that were ranked for the first problem.
    candidates: Vec<String>,
    /// For each problem, the pick's predicted time over that of the pick from walking every tree for every candidate.
    ratios: Vec<f64>,
    differing_picks: usize,
}

fn timed<T>(run: impl FnOnce() -> Result<T, SelectError>) -> Result<(T, f64), SelectError> {
    let started = Instant::now();
    Ok((run()?, started.elapsed().as_secs_f64() * 1e6))
}

fn each_timed<I, T>(
    inputs: &[I],
    run: impl Fn(&I) -> Result<T, SelectError>,
) -> Result<(Vec<T>, Vec<f64>), SelectError> {
    inputs.iter().map(|input| timed(|| black_box(run(input)))).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let selector = Selector::load(std::env::args().nth(1).ok_or("usage: first_picks WEIGHTS")?)?;
    // Outside a selector, a model takes no short cuts.
    let plain = selector.clone().into_file().ops.remove(0);
    let names: Vec<_> = plain.op().dims.iter().map(String::as_str).collect();
    for line in std::io::stdin().lines() {
        let job: Job = serde_json::from_str(&line?)?;
        let query = Query::new(&plain.op().name).device(&job.device);
        let query = job.labels.iter().fold(query, |query, (name, value)| query.label(name, value));
        let query = job.only.iter().fold(query, Query::only);
        let whole = |dims: &[f64]| names.iter().zip(dims).fold(query.clone(), |it, (name, dim)| it.dim(name, *dim));
        let (problems, queries) = (&job.problems, job.problems.iter().map(|dims| whole(dims)).collect::<Vec<_>>());

        let new_picker = || selector.picker(&query, &names, |kernel| Some(kernel.id()));
        let (picker, setup_us) = timed(new_picker)?;
        let (picks, pick_us) = each_timed(problems, |dims| picker.pick(dims))?;
        let picker = new_picker()?;
        let (_, predict_us) = each_timed(problems, |dims| picker.predict(dims))?;
        let (_, select_us) = each_timed(&queries, |query| selector.select(query).map(|choice| choice.pick()))?;

        let ids: Vec<_> = selector.kernels(&plain.op().name)?.map(|kernel| kernel.id()).collect();
        let candidates: Vec<_> = picker.top(&problems[0], usize::MAX)?.into_iter().map(|pick| pick.kernel).collect();
        let offered: Vec<_> =
            (0..ids.len() as u32).filter(|index| candidates.contains(&ids[*index as usize])).collect();
        let labels = plain.op().labels.iter().map(|label| job.labels[label].clone()).collect();
        let setting = plain.setting(&Surroundings { device: &job.device, ..Surroundings::default() }, labels)?;
        let (mut ratios, mut differing_picks) = (Vec::new(), 0);
        for (dims, pick) in problems.iter().zip(&picks) {
            let best = setting.rank_offered(dims, Some(&offered))[0].position;
            differing_picks += usize::from(ids[best] != *pick);
            ratios
                .push(picker.predict(dims)?.time_us / setting.estimate(dims, plain.contender_at(best as u32)).time_us);
        }
        let answer = Answer { setup_us, pick_us, predict_us, select_us, candidates, ratios, differing_picks };
        println!("{}", serde_json::to_string(&answer)?);
    }
    Ok(())
}
