//! Which keys each kind of pack needs, and which it cannot have.

use super::{Check, identifier, require};
use crate::pack::manifest::{Kernel, Manifest};
use crate::pack::{Backend, PackKind};
use crate::{cpu, cuda};

pub(super) fn keys(manifest: &Manifest) -> Check {
    use PackKind::{Command, Composite, Cuda, Native};
    let kind = manifest.kind;
    let any_kernel = |has: fn(&Kernel) -> bool| manifest.kernels.iter().any(has);
    let reference_launch = manifest.reference.as_ref().is_some_and(|reference| !reference.launch.0.is_empty());
    // A key, whether it is present, the kinds that may have it, and whether they must.
    let rules: [(&str, bool, &[PackKind], bool); 11] = [
        ("command", !manifest.command.is_empty(), &[Command], true),
        ("backend", manifest.backend.is_some(), &[Native, Command], false),
        ("buffer", !manifest.buffers.is_empty(), &[Native, Cuda, Composite], true),
        ("reference", manifest.reference.is_some(), &[Native, Cuda, Composite], true),
        ("reference.launch", reference_launch, &[Native, Cuda], true),
        ("args", !manifest.args.is_empty(), &[Native, Cuda], false),
        ("scalars", !manifest.scalars.is_empty(), &[Native, Cuda, Composite], false),
        ("call", !manifest.calls.is_empty(), &[Composite], true),
        ("kernel.prefer", any_kernel(|kernel| !kernel.prefer.is_empty()), &[Composite], false),
        ("kernel.launch", any_kernel(|kernel| !kernel.launch.0.is_empty()), &[Native, Cuda], false),
        ("kernel.scratch", any_kernel(|kernel| !kernel.scratch.is_empty()), &[Native, Cuda], false),
    ];
    rules.into_iter().try_for_each(|(key, is_present, kinds, is_needed)| match (is_present, kinds.contains(&kind)) {
        (true, false) => Err(format!("a {kind} pack cannot have `{key}`")),
        (false, true) if is_needed => Err(format!("a {kind} pack needs `{key}`")),
        _ => Ok(()),
    })
}

pub(super) fn stack(manifest: &Manifest) -> Check {
    let versions: &[&str] = match manifest.kind {
        // Its program reports versions of its own choosing.
        PackKind::Command => return manifest.stack.iter().try_for_each(|part| identifier(part)),
        PackKind::Composite => {
            return require(manifest.stack.is_empty(), || "a composite's stack is that of the packs it calls".into());
        }
        _ if manifest.runs_on(Backend::Cuda) => &cuda::VERSIONS,
        _ => &cpu::VERSIONS,
    };
    let unknown = manifest.stack.iter().find(|part| !versions.contains(&part.as_str()));
    unknown.map_or(Ok(()), |part| Err(format!("unknown part `{part}` in stack (there are {})", versions.join(", "))))
}
