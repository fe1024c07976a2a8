//! From a pack's source and a candidate's parameters to a function on the GPU.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use kernelfleet_ops::Params;

use super::driver::{Function, Module, Stream};
use super::gpu::HARNESS;
use super::nvrtc::Nvrtc;
use crate::Pack;
use crate::pack::Code;
use crate::rig::Fault;

const HEADER_ENDINGS: [&str; 3] = [".h", ".cuh", ".hpp"];

/// Prefixed, because a bare `-DT=16` breaks NVRTC's built-in headers.
pub(crate) fn macro_name(param: &str) -> String {
    format!("PARAM_{}", param.to_ascii_uppercase())
}

/// Compiles all that timing this pack would compile, with no GPU or driver. Gives each cubin, by name.
pub fn compile_pack(pack: &Pack, architecture: u32) -> Result<BTreeMap<String, Vec<u8>>, Fault> {
    let nvrtc = Nvrtc::open(None).map_err(Fault::failed)?;
    let mut cubins = BTreeMap::new();
    let mut keep = |name: String, cubin: Result<Vec<u8>, Fault>| {
        let cubin = cubin.map_err(|fault| Fault::new(fault.status, format!("{name}: {fault}")))?;
        cubins.insert(name, cubin);
        Ok::<_, Fault>(())
    };
    keep("(harness)".into(), nvrtc.compile(HARNESS, &[], &[], architecture))?;
    keep("(reference)".into(), compile(&nvrtc, pack, &pack.manifest().reference.launch, &Params::new(), architecture))?;
    for (kernel, space) in pack.manifest().kernels.iter().zip(&pack.space().kernels) {
        for candidate in space.candidates() {
            keep(candidate.name, compile(&nvrtc, pack, &kernel.launch, &candidate.params, architecture))?;
        }
    }
    Ok(cubins)
}

fn compile(nvrtc: &Nvrtc, pack: &Pack, code: &Code, params: &Params, architecture: u32) -> Result<Vec<u8>, Fault> {
    let source = |name| pack.files().text(name).map(|text| (name, text)).map_err(Fault::failed);
    let headers = pack.files().names().filter(|name| HEADER_ENDINGS.iter().any(|ending| name.ends_with(ending)));
    let headers = headers.map(source).collect::<Result<Vec<_>, _>>()?;
    let macros: Vec<_> = params.iter().map(|(name, value)| format!("{}={value}", macro_name(name))).collect();
    nvrtc.compile(source(code.source.as_deref().unwrap_or_default())?, &headers, &macros, architecture)
}

/// A pack's revision, one of its source files, and the macros.
type Build = (String, Option<String>, Params);

/// Remembers each outcome, so that neither a kernel nor its error is compiled twice.
pub(super) struct Compiler {
    nvrtc: Nvrtc,
    architecture: u32,
    modules: RefCell<HashMap<Build, Result<Module, Fault>>>,
}

impl Compiler {
    pub fn new(nvrtc: Nvrtc, architecture: u32) -> Self {
        Self { nvrtc, architecture, modules: RefCell::default() }
    }

    pub fn function(&self, stream: Stream, pack: &Pack, code: &Code, params: &Params) -> Result<Function, Fault> {
        let build = (pack.revision().to_owned(), code.source.clone(), params.clone());
        let load = || stream.load(&compile(&self.nvrtc, pack, code, params, self.architecture)?);
        self.modules.borrow_mut().entry(build).or_insert_with(load).clone()?.function(&code.entry)
    }
}
