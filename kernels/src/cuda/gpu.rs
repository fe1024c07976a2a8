//! What every problem on a GPU shares: the stream, the checker, and cold timing.

use std::sync::atomic::{AtomicU32, Ordering};

use super::check::Checker;
use super::driver::{Event, Function, Memory, Stream, Value};
use super::probe::Card;
use crate::pack::Geometry;
use crate::rig::Fault;

/// L2 does not evict strictly by age, so writing only its own size would leave some of the old lines.
const FLUSH_MULTIPLE: usize = 2;

const ONE_THREAD: Geometry = Geometry { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
const SHUT: u32 = 0;
const OPEN: u32 = 1;

pub(super) struct Gpu {
    pub stream: Stream,
    pub checker: Checker,
    hold: Function,
    flush: Memory,
    gate: (&'static AtomicU32, u64),
    events: [Event; 2],
}

impl Gpu {
    pub fn open(card: &Card, harness: &[u8]) -> Result<Self, Fault> {
        let stream = Stream::open(card.handle)?;
        let module = stream.load(harness)?;
        let gpu = Self {
            stream,
            checker: Checker::new(stream, module, card.sm_count)?,
            hold: module.function("hold")?,
            flush: stream.allocate(FLUSH_MULTIPLE * card.l2_bytes)?,
            gate: stream.shared_word(OPEN)?,
            events: [stream.event()?, stream.event()?],
        };
        // The first use of a kernel or an event may synchronise, which behind a shut gate would never return.
        gpu.queue_timed(|| Ok(()))?;
        stream.finish()?;
        Ok(gpu)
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
}
