//! Checks and times `native` packs on the CPU.

#[path = "../../packs/cpu_matmul/mod.rs"]
mod cpu_matmul;
mod host;
mod lanes;
mod threads;

use std::collections::HashMap;
use std::hint::black_box;
use std::rc::Rc;
use std::time::Instant;

use kernelfleet_ops::{Candidate, Problem, Status};

use crate::Pack;
use crate::pack::{Argument, Plan, Role};
use crate::rig::{Fault, Identity, Rig, Stage};
pub(crate) use host::{SPECS, VERSIONS};

/// A reading repeats a short launch for at least this long, so that the clock's own cost does not show.
const MIN_READING_US: f64 = 150.0;

/// A launch shorter than this is run once, untimed, before each reading, as another candidate has had the caches.
/// A longer one refills them in a small part of its time.
const REWARM_BELOW_US: f64 = 1000.0;

/// Floats in a cache line. Buffers start on one, so that times do not depend on the allocator's luck.
const LINE: usize = 16;

/// A pack's input buffers and whole-number arguments, each in the order of its manifest.
#[derive(Clone, Copy)]
struct Operands<'a> {
    inputs: &'a [&'a [f32]],
    sizes: &'a [usize],
}

type Kernel = fn(Operands<'_>, &mut [f32]);
/// Judges an output, and says what is wrong with it.
type Judge = Box<dyn Fn(&[f32]) -> Result<(), String>>;

/// The functions that one native pack's manifest may name as an `entry`.
struct Entries {
    kernels: &'static [(&'static str, Kernel)],
    reference: (&'static str, fn(Operands<'_>, f64) -> Judge),
}

const NATIVE_PACKS: [&Entries; 1] = [&cpu_matmul::ENTRIES];

pub fn open_cpu() -> Box<dyn Rig> {
    Box::new(CpuRig { identity: host::identity(), noise: Rc::default() })
}

struct CpuRig {
    identity: Identity,
    /// Random numbers that every problem's inputs are cut from: making them anew would cost more than the timing.
    noise: Rc<Vec<f32>>,
}

struct CpuStage {
    plan: Plan,
    entries: &'static Entries,
    noise: Rc<Vec<f32>>,
    input_lengths: Vec<usize>,
    sizes: Vec<usize>,
    /// Longer than the output by a cache line.
    storage: Vec<f32>,
    judge: Judge,
    /// The latest time of a launch, by candidate.
    latest_us: HashMap<String, f64>,
}

impl Rig for CpuRig {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn stage(&mut self, pack: &Pack, problem: &Problem) -> Result<Box<dyn Stage>, Fault> {
        let plan = Plan::new(pack, problem, &self.identity.device)?;
        let step = plan.reference()?.steps.remove(0);
        let reference = &step.entry;
        let entries = NATIVE_PACKS.into_iter().find(|entries| entries.reference.0 == reference);
        let entries = entries.ok_or_else(|| Fault::failed(format!("`{reference}` is not compiled in")))?;
        let lengths = |role| plan.buffers.iter().filter(move |slot| slot.role == role).map(|slot| slot.length);
        let input_lengths: Vec<usize> = lengths(Role::Input).collect();
        let noise_length = LINE + input_lengths.iter().map(|length| length.next_multiple_of(LINE)).sum::<usize>();
        let storage_length = LINE + lengths(Role::Output).sum::<usize>();
        host::require_memory(size_of::<f32>() * (noise_length.saturating_sub(self.noise.len()) + storage_length))?;
        if self.noise.len() < noise_length {
            let mut random = fastrand::Rng::with_seed(self.noise.len() as u64);
            grow(Rc::make_mut(&mut self.noise), noise_length, || (random.f64() * 2.0 - 1.0) as f32)?;
        }
        let mut storage = Vec::new();
        grow(&mut storage, storage_length, || f32::NAN)?;
        let size = |argument: &Argument| if let Argument::I64(size) = argument { Some(*size as usize) } else { None };
        let sizes: Vec<usize> = step.arguments.iter().filter_map(size).collect();
        let judge =
            entries.reference.1(Operands { inputs: &cut(&self.noise, &input_lengths), sizes: &sizes }, plan.terms);
        let (noise, latest_us) = (Rc::clone(&self.noise), HashMap::new());
        Ok(Box::new(CpuStage { plan, entries, noise, input_lengths, sizes, storage, judge, latest_us }))
    }
}

impl CpuStage {
    fn kernel(&self, candidate: &Candidate) -> Result<Kernel, Fault> {
        let entry = &self.plan.program(candidate)?.steps.remove(0).entry;
        let found = self.entries.kernels.iter().find(|(name, _)| name == entry);
        found.map(|(_, kernel)| *kernel).ok_or_else(|| Fault::failed(format!("`{entry}` is not compiled in")))
    }

    /// The mean time of these launches, in microseconds.
    fn launch(&mut self, candidate: &Candidate, launches: u32) -> Result<f64, Fault> {
        let kernel = self.kernel(candidate)?;
        let operands = Operands { inputs: &cut(&self.noise, &self.input_lengths), sizes: &self.sizes };
        let output = aligned(&mut self.storage);
        let start = Instant::now();
        for _ in 0..launches {
            kernel(black_box(operands), black_box(output));
        }
        let time_us = start.elapsed().as_secs_f64() * 1e6 / f64::from(launches);
        self.latest_us.insert(candidate.name.clone(), time_us);
        Ok(time_us)
    }
}

impl Stage for CpuStage {
    fn load(&mut self, candidate: &Candidate) -> Result<(), Fault> {
        self.kernel(candidate).map(drop)
    }

    fn check(&mut self, candidate: &Candidate) -> Result<(), Fault> {
        self.storage.fill(f32::NAN);
        self.launch(candidate, 1)?;
        (self.judge)(aligned(&mut self.storage)).map_err(|detail| Fault::new(Status::Wrong, detail))
    }

    fn time(&mut self, candidate: &Candidate) -> Result<f64, Fault> {
        /// Bounds the repeats when a coarse clock reads zero.
        const MAX_LAUNCHES: f64 = 10_000.0;
        let mut expected_us = self.latest_us.get(&candidate.name).copied().unwrap_or_default();
        if expected_us < REWARM_BELOW_US {
            expected_us = expected_us.min(self.launch(candidate, 1)?);
        }
        self.launch(candidate, (MIN_READING_US / expected_us).ceil().min(MAX_LAUNCHES) as u32)
    }
}

fn grow(values: &mut Vec<f32>, length: usize, next: impl FnMut() -> f32) -> Result<(), Fault> {
    let refused = |cause| Fault::new(Status::OutOfMemory, format!("cannot allocate {length} floats: {cause}"));
    values.try_reserve_exact(length - values.len()).map_err(refused)?;
    values.resize_with(length, next);
    Ok(())
}

fn floats_to_next_line(values: &[f32]) -> usize {
    (values.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % LINE
}

fn aligned(storage: &mut [f32]) -> &mut [f32] {
    let (start, length) = (floats_to_next_line(storage), storage.len() - LINE);
    &mut storage[start..][..length]
}

fn cut<'a>(noise: &'a [f32], lengths: &[usize]) -> Vec<&'a [f32]> {
    let mut rest = &noise[floats_to_next_line(noise)..];
    let next = |length: &usize| {
        let (padded, after) = rest.split_at(length.next_multiple_of(LINE));
        rest = after;
        &padded[..*length]
    };
    lengths.iter().map(next).collect()
}
