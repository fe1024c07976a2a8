//! From a step's source, parameters and labels to a function on the GPU.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use kernelfleet_ops::Device;

use super::check::{HARNESS, HARNESS_HEADERS};
use super::driver::{Function, Module, Stream};
use super::nvrtc::Nvrtc;
use crate::Pack;
use crate::pack::{Plan, Step, identifier};
use crate::rig::Fault;

const HEADER_ENDINGS: [&str; 3] = [".h", ".cuh", ".hpp"];

/// Prefixed, because a bare `-DT=16` breaks NVRTC's built-in headers.
pub(crate) fn macro_name(param: &str) -> String {
    format!("PARAM_{}", param.to_ascii_uppercase())
}

/// One run of the compiler.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Build {
    revision: String,
    source: String,
    macros: Vec<String>,
}

impl Build {
    pub fn of(step: &Step) -> Result<Self, Fault> {
        let source = step.source.clone().unwrap_or_default();
        let mut macros: Vec<_> =
            step.params.iter().map(|(name, value)| format!("{}={value}", macro_name(name))).collect();
        let texts = sources(&step.pack, &source)?;
        for (label, value) in &step.labels {
            let name = format!("LABEL_{}", label.to_ascii_uppercase());
            // A label that the code never mentions would only cause builds that are all alike.
            if texts.iter().any(|(_, text)| text.contains(&name)) {
                // A campaign chooses the value, and must never be able to write code.
                identifier(value).map_err(|cause| Fault::failed(format!("label `{label}`: {cause}")))?;
                macros.push(format!("{name}={value}"));
            }
        }
        Ok(Self { revision: step.pack.revision().to_owned(), source, macros })
    }

    fn compile(&self, nvrtc: &Nvrtc, pack: &Pack, architecture: u32) -> Result<Vec<u8>, Fault> {
        let texts = sources(pack, &self.source)?;
        nvrtc.compile(texts[0], &texts[1..], &self.macros, architecture)
    }
}

/// The main file, and then every header, with their names.
fn sources<'a>(pack: &'a Pack, main: &'a str) -> Result<Vec<(&'a str, &'a str)>, Fault> {
    let headers = pack.files().names().filter(|name| HEADER_ENDINGS.iter().any(|ending| name.ends_with(ending)));
    let read = |name| pack.files().text(name).map(|text| (name, text)).map_err(Fault::failed);
    [main].into_iter().chain(headers).map(read).collect()
}

/// Compiles what the pack's checks and first default problems would, with no GPU or driver. Gives each cubin, by name.
pub fn compile_pack(pack: &Pack, architecture: u32) -> Result<BTreeMap<String, Vec<u8>>, Fault> {
    const DEFAULT_PROBLEMS: usize = 200;
    let nvrtc = Nvrtc::open(None).map_err(Fault::failed)?;
    let specs = [132.0, 80.0, 50.0, 232_448.0, f64::from(architecture) / 10.0];
    let device =
        Device { specs: super::SPECS.map(str::to_owned).into_iter().zip(specs).collect(), ..Device::default() };
    let mut cubins =
        BTreeMap::from([("(harness)".into(), nvrtc.compile(HARNESS, &HARNESS_HEADERS, &[], architecture)?)]);
    for problem in pack.check_problems().into_iter().chain(pack.default_problems(&device).take(DEFAULT_PROBLEMS)) {
        let plan = Plan::new(pack, &problem, &device)?;
        let candidates = pack.candidates_for(&problem, &device);
        let programs = candidates.iter().map(|candidate| (candidate.name.as_str(), plan.program(candidate)));
        for (name, program) in programs.chain([("(reference)", plan.reference())]) {
            if cubins.contains_key(name) {
                continue;
            }
            for step in program?.steps.iter().filter(|step| step.source.is_some()) {
                let cubin = Build::of(step)?.compile(&nvrtc, &step.pack, architecture);
                cubins.insert(name.to_owned(), cubin.map_err(|it| Fault::new(it.status, format!("{name}: {it}")))?);
            }
        }
    }
    Ok(cubins)
}

/// Remembers each outcome, so that neither a kernel nor its error is compiled twice.
pub(super) struct Compiler {
    nvrtc: Nvrtc,
    architecture: u32,
    modules: RefCell<HashMap<Build, Result<Module, Fault>>>,
    /// The most shared memory that each entry has been allowed. It only grows, as earlier steps still need theirs.
    shared_bytes: RefCell<HashMap<(Build, String), u32>>,
}

impl Compiler {
    pub fn new(nvrtc: Nvrtc, architecture: u32) -> Self {
        Self { nvrtc, architecture, modules: RefCell::default(), shared_bytes: RefCell::default() }
    }

    pub fn function(&self, stream: Stream, step: &Step) -> Result<Function, Fault> {
        let build = Build::of(step)?;
        let load = || stream.load(&build.compile(&self.nvrtc, &step.pack, self.architecture)?);
        let module = self.modules.borrow_mut().entry(build.clone()).or_insert_with(load).clone()?;
        let function = module.function(&step.entry)?;
        let mut limits = self.shared_bytes.borrow_mut();
        let allowed = limits.entry((build, step.entry.clone())).or_default();
        if step.geometry.shared_bytes > *allowed {
            function.allow_shared_bytes(step.geometry.shared_bytes)?;
            *allowed = step.geometry.shared_bytes;
        }
        Ok(function)
    }
}
