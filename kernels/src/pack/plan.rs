//! A pack's formulas, worked out for one problem on one device.

use kernelfleet_ops::{Candidate, Device, Params, Problem, Scope, Status};

use super::manifest::{Amount, Arg};
use super::{Code, Pack};
use crate::rig::Fault;

/// Formulas are computed in f64, which counts exactly up to here.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;

pub(crate) struct Plan {
    pub pack: Pack,
    problem: Problem,
    device: Device,
    /// In elements, for each of the manifest's buffers.
    pub lengths: Vec<usize>,
    pub arguments: Vec<Argument>,
    pub terms: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Argument {
    /// A position among the manifest's buffers.
    Buffer(usize),
    I32(i32),
    I64(i64),
    F32(f32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
}

impl Plan {
    pub fn new(pack: &Pack, problem: &Problem, device: &Device) -> Result<Self, Fault> {
        let manifest = pack.manifest();
        let scope = Scope { op: pack.op(), problem, params: &Params::new(), device };
        let argument = |arg: &Arg| match arg {
            Arg::Buffer(name) => {
                let position = manifest.buffers.iter().position(|buffer| buffer.name == *name);
                position.map(Argument::Buffer).ok_or_else(|| Fault::failed(format!("no buffer is named `{name}`")))
            }
            Arg::I32(amount) => whole(amount, &scope).map(Argument::I32),
            Arg::I64(amount) => whole(amount, &scope).map(Argument::I64),
            Arg::F32(amount) => Ok(Argument::F32(amount.0.evaluate(|name| scope.value(name)) as f32)),
        };
        Ok(Self {
            lengths: manifest.buffers.iter().map(|buffer| whole(&buffer.length, &scope)).collect::<Result<_, _>>()?,
            arguments: manifest.args.iter().map(argument).collect::<Result<_, _>>()?,
            terms: manifest.reference.terms.0.evaluate(|name| scope.value(name)),
            pack: pack.clone(),
            problem: problem.clone(),
            device: device.clone(),
        })
    }

    pub fn code_of(&self, candidate: &Candidate) -> Result<&Code, Fault> {
        let position = self.pack.space().kernels.iter().position(|kernel| kernel.declares(candidate));
        let missing = || Fault::failed(format!("{} has no candidate `{}`", self.pack.name(), candidate.name));
        Ok(&self.pack.manifest().kernels[position.ok_or_else(missing)?].launch)
    }

    pub fn geometry(&self, code: &Code, params: &Params) -> Result<Geometry, Fault> {
        let scope = Scope { op: self.pack.op(), problem: &self.problem, params, device: &self.device };
        let size = |amount: Option<&Amount>, absent: u32| match amount {
            Some(amount) => whole(amount, &scope).map_err(|fault| Fault { status: Status::LaunchError, ..fault }),
            None => Ok(absent),
        };
        let sizes = |given: &[Amount]| {
            Ok::<_, Fault>([size(given.first(), 1)?, size(given.get(1), 1)?, size(given.get(2), 1)?])
        };
        let shared_bytes = size(code.shared_bytes.as_ref(), 0)?;
        Ok(Geometry { grid: sizes(&code.grid)?, block: sizes(&code.block)?, shared_bytes })
    }
}

fn whole<T: TryFrom<i64>>(amount: &Amount, scope: &Scope<'_>) -> Result<T, Fault> {
    let value = amount.0.evaluate(|name| scope.value(name));
    let exact = (value.fract() == 0.0 && value.abs() <= LARGEST_EXACT).then_some(value as i64);
    exact.and_then(|exact| T::try_from(exact).ok()).ok_or_else(|| {
        Fault::failed(format!("`{}` is {value}, but must be a whole {}", amount.0, std::any::type_name::<T>()))
    })
}
