//! Signs that a file, though valid, does not mean what it says.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use kernelfleet_ops::{Device, Op, Sample, Scope, peak_rate_column};

use super::spellings::Spellings;

/// Cache hits beat the memory roofline a few times over; a wrong unit beats it a thousandfold.
const FAR_BELOW_ROOFLINE: f64 = 10.0;

#[derive(Default)]
pub(super) struct Suspects {
    too_fast: usize,
    first_too_fast: String,
    /// By op, an example of a problem whose bytes cannot be counted.
    uncounted: BTreeMap<String, String>,
    /// For each measurement, the hashes of its first row's `extra` keys and values.
    extras: HashMap<u64, Box<[(u32, u32)]>>,
    extra_names: HashMap<u32, String>,
    telling: BTreeSet<u32>,
    spellings: Spellings,
}

impl Suspects {
    /// `has_own_columns` says that `extra` holds columns that nothing else accounts for.
    pub(super) fn observe(&mut self, op: &Op, device: &Device, sample: &Sample, has_own_columns: bool) {
        self.compare_with_roofline(op, device, sample);
        self.spellings.observe(sample);
        if has_own_columns {
            self.compare_with_twin(op, sample);
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let mut warnings: Vec<_> = self.spellings.warnings().collect();
        if self.too_fast > 0 {
            warnings.push(format!(
                "{} of the times are over {FAR_BELOW_ROOFLINE} times faster than the device's roofline allows; \
                check the time's unit, the op's formulas and the device's specs. The first: {}",
                self.too_fast, self.first_too_fast
            ));
        }
        warnings.extend(self.uncounted.values().map(|problem| {
            format!("`bytes` cannot be computed for {problem}; is a dtype missing, or of unknown width?")
        }));
        let telling: BTreeSet<_> = self.telling.iter().filter_map(|name| self.extra_names.get(name)).collect();
        warnings.extend(telling.into_iter().map(|name| {
            format!(
                "the column `{name}` tells rows apart that training will take for repeats; \
                if it affects the time, make it a dim or label of the op, or rename it `param_{name}`"
            )
        }));
        warnings
    }

    fn compare_with_roofline(&mut self, op: &Op, device: &Device, sample: &Sample) {
        let Some(time_us) = sample.time_us else { return };
        let scope = Scope { op, problem: &sample.problem, params: &sample.candidate.params, device };
        let bytes = scope.value("bytes");
        if bytes.is_none() && !self.uncounted.contains_key(&op.name) {
            self.uncounted.insert(op.name.clone(), sample.problem.to_string());
        }
        let memory_us = || Some(bytes? / device.spec("memory_gb_per_s")? / 1e3);
        let compute_us = || {
            let tflops = device.spec(peak_rate_column(sample.problem.labels.get("dtype")?)?)?;
            Some(scope.value("flops")? / tflops / 1e6)
        };
        let roofline_us = memory_us().unwrap_or(0.0).max(compute_us().unwrap_or(0.0));
        if time_us * FAR_BELOW_ROOFLINE < roofline_us {
            self.too_fast += 1;
            if self.too_fast == 1 {
                let Sample { problem, device, .. } = sample;
                self.first_too_fast = format!("{problem} on {device} took {time_us} us, against {roofline_us:.1} us");
            }
        }
    }

    fn compare_with_twin(&mut self, op: &Op, sample: &Sample) {
        let Sample { problem, device, candidate, revision, stack, method, extra, .. } = sample;
        let cells = extra.iter().map(|(name, value)| {
            let name_hash = hash(name) as u32;
            self.extra_names.entry(name_hash).or_insert_with(|| name.clone());
            (name_hash, hash(value) as u32)
        });
        let cells: Box<[_]> = cells.collect();
        match self.extras.entry(hash((op.problem_hash(problem), device, candidate, revision, stack, method))) {
            Entry::Vacant(vacant) => drop(vacant.insert(cells)),
            Entry::Occupied(twin) => {
                let twin = twin.get();
                let differing = cells.iter().chain(twin).filter(|cell| !(cells.contains(cell) && twin.contains(cell)));
                self.telling.extend(differing.map(|(name, _)| *name));
            }
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
