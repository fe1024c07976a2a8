//! Which packs an agent offers.

use std::path::PathBuf;

use kernelfleet_kernels::{Pack, PackKind};

use super::BenchError;

/// Users' packs, in order, each checked against the built-in ones and those before it.
pub(super) fn load(folders: &[PathBuf]) -> Result<Vec<Pack>, BenchError> {
    let mut packs: Vec<Pack> = Vec::new();
    for folder in folders {
        let pack = Pack::load(folder)?;
        if let Some(cause) = Pack::builtin().iter().chain(&packs).find_map(|other| clash(&pack, other)) {
            return Err(BenchError::UnusablePack { folder: folder.clone(), cause });
        }
        packs.push(pack);
    }
    Ok(packs)
}

/// Adds the built-in packs of these kinds to the users', which must be of them too.
pub(super) fn for_kinds(
    mut packs: Vec<Pack>,
    folders: &[PathBuf],
    kinds: &[PackKind],
) -> Result<Vec<Pack>, BenchError> {
    if let Some((_, folder)) = packs.iter().zip(folders).find(|(pack, _)| !kinds.contains(&pack.kind())) {
        let cause = "this kind of pack cannot run on the chosen backend".to_owned();
        return Err(BenchError::UnusablePack { folder: folder.clone(), cause });
    }
    packs.extend(Pack::builtin().iter().filter(|pack| kinds.contains(&pack.kind())).cloned());
    Ok(packs)
}

/// A candidate is known by its name alone, and a problem by its op's name.
fn clash(pack: &Pack, other: &Pack) -> Option<String> {
    let is_taken = |name: &&String| other.space().kernels.iter().any(|kernel| kernel.name == **name);
    if pack.name() == other.name() {
        Some(format!("another pack is already named `{}`", pack.name()))
    } else if let Some(name) = pack.space().kernels.iter().map(|kernel| &kernel.name).find(is_taken) {
        Some(format!("the pack `{}` already has a kernel named `{name}`", other.name()))
    } else if pack.op_name() == other.op_name() && pack.op() != other.op() {
        Some(format!("the pack `{}` defines the op `{}` differently", other.name(), pack.op_name()))
    } else {
        None
    }
}
