//! One problem on a GPU: its buffers, the reference's answers, and the candidates that are loaded.

use std::collections::HashMap;
use std::rc::Rc;

use kernelfleet_ops::{Candidate, Status};

use super::Gpu;
use super::driver::Memory;
use super::executable::Executable;
use crate::pack::{Layout, Plan, Program};
use crate::rig::{Fault, Stage};

pub(super) struct CudaStage {
    plan: Plan,
    gpu: Rc<Gpu>,
    /// One for each of the plan's buffers.
    buffers: Vec<Memory>,
    /// The scratch of whichever candidate runs. It moves when a candidate that needs more is loaded.
    workspace: (Memory, usize),
    answers: Vec<Answer>,
    loaded: HashMap<String, Loaded>,
}

struct Loaded {
    executable: Executable,
    steps: usize,
    scratch: Layout,
}

/// What the reference wrote to one buffer.
struct Answer {
    buffer: usize,
    expected: Memory,
    typical_size: f64,
}

impl CudaStage {
    pub fn new(plan: Plan, gpu: Rc<Gpu>) -> Result<Self, Fault> {
        let buffers = plan.buffers.iter().map(|slot| gpu.stream.allocate(slot.bytes())).collect::<Result<_, _>>()?;
        let workspace = (gpu.stream.allocate(0)?, 0);
        let mut stage = Self { plan, gpu, buffers, workspace, answers: Vec::new(), loaded: HashMap::new() };
        stage.run_reference()?;
        Ok(stage)
    }

    fn run_reference(&mut self) -> Result<(), Fault> {
        let reference = self.prepare(&self.plan.reference()?)?;
        self.launch_afresh(&reference)?;
        for (index, slot) in self.plan.buffers.iter().enumerate().filter(|(_, slot)| slot.role.is_compared()) {
            let expected = std::mem::replace(&mut self.buffers[index], self.gpu.stream.allocate(slot.bytes())?);
            let sum_of_squares = self.gpu.checker.sum_of_squares(&expected, slot)?;
            if !sum_of_squares.is_finite() {
                return Err(Fault::failed(format!("some of `{}` is unwritten or not finite", slot.name)));
            }
            let typical_size = self.plan.typical_size(slot, sum_of_squares);
            self.answers.push(Answer { buffer: index, expected, typical_size });
        }
        Ok(())
    }

    fn prepare(&mut self, program: &Program) -> Result<Loaded, Fault> {
        let executable = Executable::new(program, &self.gpu.compiler, self.gpu.stream)?;
        let scratch = Layout::of(&program.scratch);
        if scratch.bytes > self.workspace.1 {
            self.workspace = (self.gpu.stream.allocate(scratch.bytes)?, scratch.bytes);
        }
        Ok(Loaded { executable, steps: program.steps.len(), scratch })
    }

    fn loaded(&self, candidate: &Candidate) -> Result<&Loaded, Fault> {
        self.loaded.get(&candidate.name).ok_or_else(|| Fault::failed("the candidate was not loaded"))
    }

    fn addresses(&self, loaded: &Loaded) -> Vec<u64> {
        let scratch = loaded.scratch.offsets.iter().map(|offset| self.workspace.0.address + *offset as u64);
        self.buffers.iter().map(|memory| memory.address).chain(scratch).collect()
    }

    /// Inputs are filled again too, in case an earlier kernel wrote to them.
    fn launch_afresh(&self, loaded: &Loaded) -> Result<(), Fault> {
        let checker = &self.gpu.checker;
        for (index, (slot, memory)) in self.plan.buffers.iter().zip(&self.buffers).enumerate() {
            if slot.role.is_filled() { checker.fill_random(memory, slot, index) } else { checker.fill_nan(memory) }?;
        }
        if loaded.scratch.bytes > 0 {
            checker.fill_nan(&self.workspace.0)?;
        }
        let queued = loaded.executable.queue(self.gpu.stream, &self.addresses(loaded));
        // The steps before a refused one still run, and their crash must not be blamed on the next candidate.
        self.gpu.stream.finish().and(queued)
    }
}

impl Stage for CudaStage {
    fn load(&mut self, candidate: &Candidate) -> Result<(), Fault> {
        let loaded = self.prepare(&self.plan.program(candidate)?)?;
        self.loaded.insert(candidate.name.clone(), loaded);
        Ok(())
    }

    fn check(&mut self, candidate: &Candidate) -> Result<(), Fault> {
        self.launch_afresh(self.loaded(candidate)?)?;
        let checker = &self.gpu.checker;
        for Answer { buffer, expected, typical_size } in &self.answers {
            let (slot, found) = (&self.plan.buffers[*buffer], &self.buffers[*buffer]);
            if let Some(index) = checker.mismatch([found, expected], slot, self.plan.tolerance(slot), *typical_size)? {
                let (found, expected) = (checker.element(found, slot, index)?, checker.element(expected, slot, index)?);
                let detail =
                    format!("{}[{index}] is {}, but the reference has {}", slot.name, found as f32, expected as f32);
                return Err(Fault::new(Status::Wrong, detail));
            }
        }
        Ok(())
    }

    fn time(&mut self, candidate: &Candidate) -> Result<f64, Fault> {
        let loaded = self.loaded(candidate)?;
        let addresses = self.addresses(loaded);
        self.gpu.timer.time(loaded.steps, &|| loaded.executable.queue(self.gpu.stream, &addresses))
    }
}
