//! Checks and times `cuda` packs on a GPU.

mod compile;
mod driver;
mod gpu;
mod nvrtc;
mod probe;

use std::collections::HashMap;
use std::rc::Rc;

use kernelfleet_ops::{Candidate, Params, Problem, Status};

use crate::pack::{Argument, Code, Geometry, Plan, Role};
use crate::rig::{Fault, Identity, Rig, Stage};
use crate::{Pack, PackKind, tolerance};
use compile::Compiler;
pub use compile::compile_pack;
pub(crate) use compile::macro_name;
use driver::{Function, Value};
use gpu::{Floats, Gpu};
pub(crate) use probe::SPECS;

/// What a CUDA pack's `stack` may name.
pub(crate) const VERSIONS: [&str; 2] = ["driver", "nvrtc"];

/// Opens the first visible GPU, or says what is missing. Only a disposable process should call this.
pub fn open_cuda() -> Result<Box<dyn Rig>, Fault> {
    let driver = probe::driver().map_err(Fault::failed)?;
    let card = probe::card()?;
    let nvrtc = nvrtc::Nvrtc::open(Some(driver.major)).map_err(Fault::failed)?;
    let harness = nvrtc.compile(gpu::HARNESS, &[], &[], card.architecture).map_err(|fault| {
        Fault::failed(format!("NVRTC {} cannot compile for sm_{}: {fault}", nvrtc.version, card.architecture))
    })?;
    let gpu = Rc::new(Gpu::open(&card, &harness)?);
    let identity = Identity {
        device: card.device,
        unit: card.unit,
        simulated: driver.simulated,
        method: "cold".to_owned(),
        kinds: vec![PackKind::Cuda],
        versions: VERSIONS.map(str::to_owned).into_iter().zip([driver.version, nvrtc.version.clone()]).collect(),
    };
    Ok(Box::new(CudaRig { identity, gpu, compiler: Rc::new(Compiler::new(nvrtc, card.architecture)) }))
}

struct CudaRig {
    identity: Identity,
    gpu: Rc<Gpu>,
    compiler: Rc<Compiler>,
}

struct CudaStage {
    plan: Plan,
    gpu: Rc<Gpu>,
    compiler: Rc<Compiler>,
    /// One for each of the manifest's buffers.
    buffers: Vec<Floats>,
    answers: Vec<Answer>,
    loaded: HashMap<String, (Function, Geometry)>,
}

/// What the reference wrote to one output buffer.
struct Answer {
    buffer: usize,
    expected: Floats,
    typical_size: f64,
}

impl Rig for CudaRig {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn stage(&mut self, pack: &Pack, problem: &Problem) -> Result<Box<dyn Stage>, Fault> {
        let plan = Plan::new(pack, problem, &self.identity.device)?;
        let mut stage = CudaStage {
            buffers: plan.lengths.iter().map(|length| self.gpu.floats(*length)).collect::<Result<_, _>>()?,
            plan,
            gpu: Rc::clone(&self.gpu),
            compiler: Rc::clone(&self.compiler),
            answers: Vec::new(),
            loaded: HashMap::new(),
        };
        stage.run_reference()?;
        Ok(Box::new(stage))
    }
}

impl CudaStage {
    fn run_reference(&mut self) -> Result<(), Fault> {
        let pack = self.plan.pack.clone();
        let reference = self.prepare(&pack.manifest().reference.launch, &Params::new())?;
        self.launch_afresh(reference)?;
        for (index, buffer) in pack.manifest().buffers.iter().enumerate().filter(|(_, it)| it.role == Role::Output) {
            let expected = std::mem::replace(&mut self.buffers[index], self.gpu.floats(self.plan.lengths[index])?);
            let sum_of_squares = self.gpu.sum_of_squares(&expected)?;
            if !sum_of_squares.is_finite() {
                return Err(Fault::failed(format!("some of `{}` is unwritten or not finite", buffer.name)));
            }
            let typical_size = tolerance::typical_size(sum_of_squares, expected.length, self.plan.terms);
            self.answers.push(Answer { buffer: index, expected, typical_size });
        }
        Ok(())
    }

    fn prepare(&self, code: &Code, params: &Params) -> Result<(Function, Geometry), Fault> {
        let function = self.compiler.function(self.gpu.stream, &self.plan.pack, code, params)?;
        Ok((function, self.plan.geometry(code, params)?))
    }

    fn loaded(&self, candidate: &Candidate) -> Result<(Function, Geometry), Fault> {
        self.loaded.get(&candidate.name).copied().ok_or_else(|| Fault::failed("the candidate was not loaded"))
    }

    /// Inputs are filled again too, in case an earlier kernel wrote to them.
    fn launch_afresh(&self, (function, geometry): (Function, Geometry)) -> Result<(), Fault> {
        for (index, (buffer, floats)) in self.plan.pack.manifest().buffers.iter().zip(&self.buffers).enumerate() {
            match buffer.role {
                Role::Input => self.gpu.fill_random(floats, index)?,
                Role::Output => self.gpu.fill_nan(floats)?,
            }
        }
        function.allow_shared_bytes(geometry.shared_bytes)?;
        self.gpu.stream.launch(function, geometry, &self.values())?;
        self.gpu.stream.finish()
    }

    fn values(&self) -> Vec<Value> {
        let value = |argument: &Argument| match *argument {
            Argument::Buffer(index) => self.buffers[index].pointer(),
            Argument::I32(i32) => Value { i32 },
            Argument::I64(i64) => Value { i64 },
            Argument::F32(f32) => Value { f32 },
        };
        self.plan.arguments.iter().map(value).collect()
    }
}

impl Stage for CudaStage {
    fn load(&mut self, candidate: &Candidate) -> Result<(), Fault> {
        let prepared = self.prepare(self.plan.code_of(candidate)?, &candidate.params)?;
        self.loaded.insert(candidate.name.clone(), prepared);
        Ok(())
    }

    fn check(&mut self, candidate: &Candidate) -> Result<(), Fault> {
        self.launch_afresh(self.loaded(candidate)?)?;
        let relative = tolerance::relative(self.plan.terms);
        for Answer { buffer, expected, typical_size } in &self.answers {
            let found = &self.buffers[*buffer];
            if let Some(index) = self.gpu.mismatch(found, expected, relative, *typical_size)? {
                let name = &self.plan.pack.manifest().buffers[*buffer].name;
                let (found, expected) = (self.gpu.element(found, index)?, self.gpu.element(expected, index)?);
                let detail = format!("{name}[{index}] is {found}, but the reference has {expected}");
                return Err(Fault::new(Status::Wrong, detail));
            }
        }
        Ok(())
    }

    fn time(&mut self, candidate: &Candidate) -> Result<f64, Fault> {
        let ((function, geometry), values) = (self.loaded(candidate)?, self.values());
        // Kernels that share a function may have asked for different limits.
        function.allow_shared_bytes(geometry.shared_bytes)?;
        self.gpu.time_cold(|| self.gpu.stream.launch(function, geometry, &values))
    }
}
