//! The three ways to time a launch on a GPU.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::driver::{Event, Function, Memory, Module, Stream, Value};
use super::warm_up::WarmUp;
use crate::pack::Geometry;
use crate::rig::{Fault, Method};

pub(super) const SOURCE: (&str, &str) = ("timer.cu", include_str!("timer.cu"));

/// L2 does not evict strictly by age, so writing only its own size would leave some of the old lines.
pub(super) const FLUSH_MULTIPLE: usize = 2;

/// Launches back to back fill this much time, so that the two events' few microseconds do not show.
const BURST_US: f64 = 500.0;
/// A full launch queue blocks the host, which could then never open the gate. Drivers queue about a thousand.
const MAX_QUEUED_KERNELS: usize = 256;

/// Far longer than the gap between two readings, and shorter than drivers wait before they lower the clocks.
const IDLE: Duration = Duration::from_millis(200);
/// About 150 µs: long enough to read the clock to 1%.
const SPIN_STEPS: i32 = 1 << 16;

const ONE_THREAD: Geometry = Geometry { grid: [1; 3], block: [1; 3], shared_bytes: 0 };
const SHUT: u32 = 0;
const OPEN: u32 = 1;

/// Queues work on the stream, and waits for none of it.
pub(super) type Launch<'a> = &'a dyn Fn() -> Result<(), Fault>;

pub(super) struct Timer {
    stream: Stream,
    method: Method,
    hold: Function,
    spin: Function,
    flush: Memory,
    gate: (&'static AtomicU32, u64),
    events: [Event; 2],
    last_busy: Cell<Instant>,
    /// The time of a spin when the GPU was last warm.
    warm_spin_us: Cell<Option<f64>>,
}

impl Timer {
    pub fn open(stream: Stream, module: Module, l2_bytes: usize, method: Method) -> Result<Self, Fault> {
        let timer = Self {
            stream,
            method,
            hold: module.function("hold")?,
            spin: module.function("spin")?,
            flush: stream.allocate(FLUSH_MULTIPLE * l2_bytes)?,
            gate: stream.shared_word(OPEN)?,
            events: [stream.event()?, stream.event()?],
            last_busy: Cell::new(Instant::now()),
            warm_spin_us: Cell::default(),
        };
        // The first use of a kernel or an event may synchronise, which behind a shut gate would never return.
        timer.queue(&|| timer.spin(0))?;
        stream.finish()?;
        // The first warm-up is the long one, and no candidate should be charged for it.
        timer.warm_up()?;
        Ok(timer)
    }

    /// One reading, in microseconds, of a `launch` of so many `kernels`. It must have been launched before.
    pub fn time(&self, kernels: usize, launch: Launch<'_>) -> Result<f64, Fault> {
        self.time_by(self.method, kernels, launch)
    }

    pub fn time_by(&self, method: Method, kernels: usize, launch: Launch<'_>) -> Result<f64, Fault> {
        if self.last_busy.get().elapsed() > IDLE {
            self.warm_up()?;
        }
        if method == Method::Cold {
            self.stream.fill_bytes(&self.flush, 0)?;
            return self.held(launch);
        }
        // Also takes the caches back from the candidate before.
        let launches = burst_length(self.held(launch)?, kernels);
        let burst = || (0..launches).try_for_each(|_| launch());
        let burst_us = if method == Method::Graph {
            let graph = self.stream.capture(&burst)?;
            // The first replay uploads the graph.
            self.stream.replay(&graph).and_then(|()| self.stream.finish())?;
            self.held(&|| self.stream.replay(&graph))?
        } else {
            self.held(&burst)?
        };
        Ok(burst_us / launches as f64)
    }

    /// What a launch costs by this timer's method when its kernel does nothing.
    pub fn time_nothing(&self) -> Result<f64, Fault> {
        self.time(1, &|| self.spin(0))
    }

    fn warm_up(&self) -> Result<(), Fault> {
        let (mut warm_up, start) = (WarmUp::new(self.warm_spin_us.get()), Instant::now());
        loop {
            let spin_us = self.held(&|| self.spin(SPIN_STEPS))?;
            if let Some(warm_us) = warm_up.add(spin_us, start.elapsed()) {
                self.warm_spin_us.set(Some(warm_us));
                return Ok(());
            }
        }
    }

    fn spin(&self, steps: i32) -> Result<(), Fault> {
        let values = [Value { address: self.flush.address }, Value { i32: steps }, Value { f32: 0.5 }];
        self.stream.launch(self.spin, ONE_THREAD, &values)
    }

    /// The stream is held until both events are queued, so the host's time to launch is not counted.
    fn held(&self, launch: Launch<'_>) -> Result<f64, Fault> {
        self.gate.0.store(SHUT, Ordering::SeqCst);
        let queued = self.queue(launch);
        self.gate.0.store(OPEN, Ordering::SeqCst);
        // A crash outranks a refused launch, since it decides whether the process can go on.
        self.stream.finish().and(queued)?;
        self.last_busy.set(Instant::now());
        self.events[1].micros_since(self.events[0])
    }

    fn queue(&self, launch: Launch<'_>) -> Result<(), Fault> {
        self.stream.launch(self.hold, ONE_THREAD, &[Value { address: self.gate.1 }])?;
        self.stream.record(self.events[0])?;
        launch()?;
        self.stream.record(self.events[1])
    }
}

fn burst_length(launch_us: f64, kernels: usize) -> usize {
    ((BURST_US / launch_us).ceil() as usize).min(MAX_QUEUED_KERNELS / kernels.max(1)).max(1)
}

#[cfg(test)]
mod tests {
    use super::burst_length;

    #[test]
    fn a_burst_fills_its_time_but_never_the_launch_queue() {
        assert_eq!([1e6, 499.0, 5.0, 0.0].map(|time_us| burst_length(time_us, 1)), [1, 2, 100, 256]);
        assert_eq!([10, 300].map(|kernels| burst_length(5.0, kernels)), [25, 1]);
    }
}
