//! Checks and times `cuda` packs on a GPU.

mod check;
mod compile;
mod driver;
mod executable;
mod gpu;
mod nvrtc;
mod probe;
mod stage;

use std::rc::Rc;

use kernelfleet_ops::Problem;

use crate::pack::Plan;
use crate::rig::{Fault, Identity, Rig, Stage};
use crate::{Pack, PackKind};
use compile::Compiler;
pub use compile::compile_pack;
pub(crate) use compile::macro_name;
use gpu::Gpu;
pub(crate) use probe::SPECS;
use stage::CudaStage;

/// What a CUDA pack's `stack` may name.
pub(crate) const VERSIONS: [&str; 3] = ["driver", "nvrtc", "cublaslt"];

/// Opens the first visible GPU, or says what is missing. Only a disposable process should call this.
pub fn open_cuda() -> Result<Box<dyn Rig>, Fault> {
    let driver = probe::driver().map_err(Fault::failed)?;
    let card = probe::card()?;
    let nvrtc = nvrtc::Nvrtc::open(Some(driver.major)).map_err(Fault::failed)?;
    let harness = nvrtc.compile(check::HARNESS, &check::HARNESS_HEADERS, &[], card.architecture).map_err(|fault| {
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

impl Rig for CudaRig {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn stage(&mut self, pack: &Pack, problem: &Problem) -> Result<Box<dyn Stage>, Fault> {
        let plan = Plan::new(pack, problem, &self.identity.device)?;
        Ok(Box::new(CudaStage::new(plan, Rc::clone(&self.gpu), Rc::clone(&self.compiler))?))
    }
}
