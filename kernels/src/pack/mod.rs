//! A pack: a folder with a `pack.toml`, read and checked.

mod files;
mod manifest;
mod plan;
mod problems;
#[cfg(test)]
mod tests;
mod validate;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use kernelfleet_ops::{Device, KernelSpace, Op, Problem, Scope, Space, Verdict, builtin};

pub use files::PackFiles;
pub use manifest::PackKind;
pub(crate) use manifest::{Code, Manifest, Role};
pub(crate) use plan::{Argument, Geometry, Plan};

const MANIFEST: &str = "pack.toml";

/// The candidates for one op, with what it takes to launch and check them. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Pack(Arc<Contents>);

#[derive(Debug)]
struct Contents {
    files: PackFiles,
    manifest: Manifest,
    op: Op,
    space: Space,
}

/// Why a folder is not a valid pack.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct PackError {
    path: PathBuf,
    cause: String,
}

impl PackError {
    fn new(path: impl Into<PathBuf>, cause: impl ToString) -> Self {
        Self { path: path.into(), cause: cause.to_string() }
    }
}

impl Pack {
    /// The packs that are compiled into this crate.
    pub fn builtin() -> &'static [Pack] {
        static PACKS: LazyLock<Vec<Pack>> = LazyLock::new(|| {
            PackFiles::embedded().map(|files| Pack::from_files(files).expect("built-in packs are tested")).collect()
        });
        &PACKS
    }

    /// Reads a pack's folder, once: later edits do not affect the result.
    pub fn load(folder: impl AsRef<Path>) -> Result<Pack, PackError> {
        let folder = folder.as_ref();
        let pack = Self::from_files(PackFiles::read(folder)?)
            .map_err(|error| PackError::new(folder.join(error.path), error.cause))?;
        if pack.kind() == PackKind::Native {
            let cause = "kind = \"native\" is for packs that are compiled in; a folder can hold a \"cuda\" pack";
            return Err(PackError::new(folder.join(MANIFEST), cause));
        }
        Ok(pack)
    }

    pub fn name(&self) -> &str {
        &self.0.space.pack
    }

    pub fn kind(&self) -> PackKind {
        self.0.manifest.kind
    }

    /// A hash of the names and contents of the pack's files.
    pub fn revision(&self) -> &str {
        &self.0.space.revision
    }

    pub fn op_name(&self) -> &str {
        &self.0.op.name
    }

    /// Each kernel with each combination of its parameters, as samples and picks name them.
    pub fn candidate_names(&self) -> impl Iterator<Item = String> {
        self.0.space.kernels.iter().flat_map(KernelSpace::candidates).map(|candidate| candidate.name)
    }

    pub(crate) fn manifest(&self) -> &Manifest {
        &self.0.manifest
    }

    pub(crate) fn stack_parts(&self) -> &[String] {
        &self.0.manifest.stack
    }
}

/// Seams for the agent, which may change in any release.
#[doc(hidden)]
impl Pack {
    pub fn from_files(files: PackFiles) -> Result<Pack, PackError> {
        let in_manifest = |cause| PackError::new(MANIFEST, cause);
        let manifest = Manifest::parse(files.text(MANIFEST).map_err(in_manifest)?).map_err(in_manifest)?;
        let op = if manifest.op.ends_with(".toml") {
            let text = files.text(&manifest.op).map_err(in_manifest)?;
            Op::from_toml(text, |_| false).map_err(|cause| PackError::new(&manifest.op, cause))?
        } else {
            builtin::op(&manifest.op).cloned().ok_or_else(|| {
                let known = builtin::ops().iter().map(|op| op.name.as_str()).collect::<Vec<_>>().join(", ");
                in_manifest(format!("unknown op `{}`: name a .toml file in the pack, or one of {known}", manifest.op))
            })?
        };
        validate::validate(&manifest, &op, &files).map_err(in_manifest)?;
        let space = Space {
            pack: manifest.name.clone(),
            revision: files.revision(),
            op: op.name.clone(),
            kernels: manifest.kernels.iter().map(|kernel| manifest.space_of(kernel)).collect(),
        };
        Ok(Pack(Arc::new(Contents { files, manifest, op, space })))
    }

    pub fn files(&self) -> &PackFiles {
        &self.0.files
    }

    pub fn op(&self) -> &Op {
        &self.0.op
    }

    pub fn space(&self) -> &Space {
        &self.0.space
    }

    /// How long one launch may take before it counts as hung.
    pub fn timeout(&self) -> Duration {
        Duration::from_secs_f64(self.0.manifest.timeout_s)
    }

    /// The candidates that nothing rules out for this problem and device.
    pub fn candidates_for(&self, problem: &Problem, device: &Device) -> Vec<kernelfleet_ops::Candidate> {
        let allowed = self.0.space.kernels.iter().flat_map(|kernel| {
            kernel.candidates().filter(move |candidate| {
                let scope = Scope { op: self.op(), problem, params: &candidate.params, device };
                matches!(kernel.verdict(&scope), Verdict::Runs | Verdict::Unchecked(_))
            })
        });
        allowed.collect()
    }

    /// Distinct problems from the pack's ranges, in the same random order every time.
    pub fn default_problems<'a>(&'a self, device: &'a Device) -> impl Iterator<Item = Problem> + 'a {
        problems::draw(self, device)
    }
}
