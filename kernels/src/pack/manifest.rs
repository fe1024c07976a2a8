//! The shape of `pack.toml`.

use std::collections::BTreeMap;

use kernelfleet_ops::{Constraint, Formula, KernelSpace, ParamValue, toml_file};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

const FORMAT: u32 = 1;

/// How a pack's kernels are built and launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PackKind {
    /// Rust that is compiled into this crate.
    Native,
    /// CUDA source, compiled by NVRTC on the node.
    Cuda,
}

pub(crate) type Labels = BTreeMap<String, Vec<String>>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Manifest {
    #[serde(rename = "format")]
    _format: u32,
    pub name: String,
    pub kind: PackKind,
    pub op: String,
    pub stack: Vec<String>,
    #[serde(default = "default_timeout_s")]
    pub timeout_s: f64,
    pub args: Vec<Arg>,
    #[serde(default)]
    pub constraints: Vec<Constraint>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(rename = "buffer")]
    pub buffers: Vec<Buffer>,
    pub reference: Reference,
    #[serde(rename = "kernel")]
    pub kernels: Vec<Kernel>,
    #[serde(default)]
    pub problems: Vec<Family>,
}

/// Far longer than any launch worth tuning, and short enough that a hang does not eat a campaign.
fn default_timeout_s() -> f64 {
    30.0
}

/// A formula, which may be written as a bare number.
#[derive(Debug)]
pub(crate) struct Amount(pub Formula);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ParamValue::deserialize(deserializer)?.to_string().parse().map(Self).map_err(D::Error::custom)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Arg {
    Buffer(String),
    I32(Amount),
    I64(Amount),
    F32(Amount),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Buffer {
    pub name: String,
    pub role: Role,
    #[serde(rename = "dtype")]
    _dtype: Dtype,
    pub length: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Input,
    Output,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Dtype {
    F32,
}

/// A function, and for CUDA the way to launch it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Code {
    pub entry: String,
    pub source: Option<String>,
    #[serde(default)]
    pub grid: Vec<Amount>,
    #[serde(default)]
    pub block: Vec<Amount>,
    pub shared_bytes: Option<Amount>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reference {
    /// How many terms are summed into one output.
    pub terms: Amount,
    pub launch: Code,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Kernel {
    pub name: String,
    #[serde(default)]
    pub params: BTreeMap<String, Vec<ParamValue>>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub constraints: Vec<Constraint>,
    pub launch: Code,
}

/// A region from which default problems are drawn.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Family {
    #[serde(default = "one")]
    pub weight: u32,
    pub dims: BTreeMap<String, Draw>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub constraints: Vec<Constraint>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "a dim must be a list of numbers, { min, max, step } or a valid formula")]
pub(crate) enum Draw {
    OneOf(Vec<f64>),
    Range(Range),
    Derived(Amount),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Range {
    pub min: u64,
    pub max: u64,
    #[serde(default = "one")]
    pub step: u32,
}

fn one() -> u32 {
    1
}

impl Manifest {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        /// Read first, because a newer format may have keys that this release would call mistakes.
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        match toml_file::parse::<Header>(text)?.format {
            FORMAT => toml_file::parse(text),
            other => Err(format!("the pack has format {other}, but this release of kernelfleet reads format {FORMAT}")),
        }
    }

    /// A kernel's own labels replace the pack's, and its constraints add to the pack's.
    pub(super) fn space_of(&self, kernel: &Kernel) -> KernelSpace {
        KernelSpace {
            name: kernel.name.clone(),
            params: kernel.params.clone(),
            labels: self.labels.clone().into_iter().chain(kernel.labels.clone()).collect(),
            constraints: [self.constraints.as_slice(), &kernel.constraints].concat(),
        }
    }
}
