//! What every problem on a GPU shares: filling inputs, comparing outputs, and cold timing.

use std::sync::atomic::{AtomicU32, Ordering};

use super::driver::{Event, Function, Memory, Stream, Value};
use super::probe::Card;
use crate::pack::Geometry;
use crate::rig::Fault;

pub(super) const HARNESS: (&str, &str) = ("harness.cu", include_str!("harness.cu"));

/// Enough threads to stream a buffer quickly, and few enough that their slots are quick to read back.
const BLOCKS_PER_SM: u32 = 2;
const THREADS_PER_BLOCK: u32 = 256;

/// L2 does not evict strictly by age, so writing only its own size would leave some of the old lines.
const FLUSH_MULTIPLE: usize = 2;

const ONE_THREAD: Geometry = Geometry { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
const SHUT: u32 = 0;
const OPEN: u32 = 1;

pub(super) struct Gpu {
    pub stream: Stream,
    fill_random: Function,
    sum_squares: Function,
    find_mismatch: Function,
    hold: Function,
    sweep: Geometry,
    /// An f64 for each thread of `sweep`.
    slots: Memory,
    flush: Memory,
    gate: (&'static AtomicU32, u64),
    events: [Event; 2],
}

/// Floats in device memory.
pub(super) struct Floats {
    pub memory: Memory,
    pub length: usize,
}

impl Floats {
    pub fn pointer(&self) -> Value {
        Value { address: self.memory.address }
    }

    fn count(&self) -> Value {
        Value { i64: self.length as i64 }
    }
}

impl Gpu {
    pub fn open(card: &Card, harness: &[u8]) -> Result<Self, Fault> {
        let stream = Stream::open(card.handle)?;
        let module = stream.load(harness)?;
        let blocks = card.sm_count * BLOCKS_PER_SM;
        let gpu = Self {
            stream,
            fill_random: module.function("fill_random")?,
            sum_squares: module.function("sum_squares")?,
            find_mismatch: module.function("find_mismatch")?,
            hold: module.function("hold")?,
            sweep: Geometry { grid: [blocks, 1, 1], block: [THREADS_PER_BLOCK, 1, 1], shared_bytes: 0 },
            slots: stream.allocate((blocks * THREADS_PER_BLOCK) as usize * size_of::<f64>())?,
            flush: stream.allocate(FLUSH_MULTIPLE * card.l2_bytes)?,
            gate: stream.shared_word(OPEN)?,
            events: [stream.event()?, stream.event()?],
        };
        // The first use of a kernel or an event may synchronise, which behind a shut gate would never return.
        gpu.queue_timed(|| Ok(()))?;
        stream.finish()?;
        Ok(gpu)
    }

    pub fn floats(&self, length: usize) -> Result<Floats, Fault> {
        Ok(Floats { memory: self.stream.allocate(length * size_of::<f32>())?, length })
    }

    pub fn fill_random(&self, floats: &Floats, seed: usize) -> Result<(), Fault> {
        self.stream.launch(
            self.fill_random,
            self.sweep,
            &[floats.pointer(), floats.count(), Value { i64: seed as i64 }],
        )
    }

    /// All bits set is a NaN at every width.
    pub fn fill_nan(&self, floats: &Floats) -> Result<(), Fault> {
        self.stream.fill_bytes(&floats.memory, u8::MAX)
    }

    pub fn sum_of_squares(&self, floats: &Floats) -> Result<f64, Fault> {
        Ok(self.gather(self.sum_squares, &[floats.pointer(), floats.count()])?.iter().sum())
    }

    /// The first index where `found` is further from `expected` than `relative * (|expected| + typical)`.
    pub fn mismatch(
        &self,
        found: &Floats,
        expected: &Floats,
        relative: f64,
        typical: f64,
    ) -> Result<Option<usize>, Fault> {
        let (relative, typical) = (Value { f32: relative as f32 }, Value { f32: typical as f32 });
        let firsts =
            self.gather(self.find_mismatch, &[found.pointer(), expected.pointer(), found.count(), relative, typical])?;
        Ok(firsts.into_iter().filter(|index| *index >= 0.0).map(|index| index as usize).min())
    }

    pub fn element(&self, floats: &Floats, index: usize) -> Result<f32, Fault> {
        let mut value = [0.0];
        self.stream.read(&floats.memory, index, &mut value).map(|()| value[0])
    }

    /// Times what `launch` queues, in microseconds, with L2 flushed. The same kernels must have been launched before.
    ///
    /// The stream is held until both events are queued, so the host's time to launch is not counted.
    pub fn time_cold(&self, launch: impl FnOnce() -> Result<(), Fault>) -> Result<f64, Fault> {
        self.gate.0.store(SHUT, Ordering::SeqCst);
        let queued = self.queue_timed(launch);
        self.gate.0.store(OPEN, Ordering::SeqCst);
        queued.and(self.stream.finish())?;
        self.events[1].micros_since(self.events[0])
    }

    fn queue_timed(&self, launch: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        self.stream.fill_bytes(&self.flush, 0)?;
        self.stream.launch(self.hold, ONE_THREAD, &[Value { address: self.gate.1 }])?;
        self.stream.record(self.events[0])?;
        launch()?;
        self.stream.record(self.events[1])
    }

    /// Runs a kernel whose last parameter is the slots, and reads them.
    fn gather(&self, function: Function, values: &[Value]) -> Result<Vec<f64>, Fault> {
        self.stream.launch(function, self.sweep, &[values, &[Value { address: self.slots.address }]].concat())?;
        let mut slots = vec![0.0; (self.sweep.grid[0] * self.sweep.block[0]) as usize];
        self.stream.read(&self.slots, 0, &mut slots).map(|()| slots)
    }
}
