//! The checks that make a manifest safe to act on, so that a slip is reported on loading and not mid-campaign.

use std::collections::{BTreeMap, BTreeSet};

use kernelfleet_ops::{Constraint, Op, ParamValue};

use super::manifest::{Arg, Code, Draw, Family, Kernel, Labels, Manifest, Role};
use super::{PackFiles, PackKind};
use crate::{cpu, cuda};

/// Combinations of one kernel's parameters. Large published tuning spaces have about a tenth of this.
const MAX_COMBINATIONS: usize = 1 << 20;
const MAX_TIMEOUT_S: f64 = 86_400.0;

type Check = Result<(), String>;
type ParamSpace = BTreeMap<String, Vec<ParamValue>>;

struct Checker<'a> {
    manifest: &'a Manifest,
    op: &'a Op,
    files: &'a PackFiles,
    specs: &'a [&'a str],
}

pub(super) fn validate(manifest: &Manifest, op: &Op, files: &PackFiles) -> Check {
    let (specs, versions): (&[&str], &[&str]) = match manifest.kind {
        PackKind::Native => (&cpu::SPECS, &cpu::VERSIONS),
        PackKind::Cuda => (&cuda::SPECS, &cuda::VERSIONS),
    };
    let checker = Checker { manifest, op, files, specs };
    identifier(&manifest.name).map_err(|cause| format!("name: {cause}"))?;
    if let Some(part) = manifest.stack.iter().find(|part| !versions.contains(&part.as_str())) {
        return Err(format!("unknown part `{part}` in stack (there are {})", versions.join(", ")));
    }
    let timeout_s = manifest.timeout_s;
    require(timeout_s > 0.0 && timeout_s <= MAX_TIMEOUT_S, || {
        format!("timeout_s must be above 0 and at most {MAX_TIMEOUT_S}, but is {timeout_s}")
    })?;
    checker.labels(&manifest.labels)?;
    checker.constraints(&manifest.constraints, &ParamSpace::new())?;
    checker.buffers()?;
    checker.reference().map_err(|cause| format!("reference: {cause}"))?;
    require(!manifest.kernels.is_empty(), || "the pack has no [[kernel]]".into())?;
    distinct(manifest.kernels.iter().map(|kernel| &kernel.name))?;
    for kernel in &manifest.kernels {
        checker.kernel(kernel).map_err(|cause| format!("kernel `{}`: {cause}", kernel.name))?;
    }
    for (index, family) in manifest.problems.iter().enumerate() {
        checker.family(family).map_err(|cause| format!("[[problems]] number {}: {cause}", index + 1))?;
    }
    Ok(())
}

impl Checker<'_> {
    fn buffers(&self) -> Check {
        let Manifest { buffers, args, .. } = self.manifest;
        distinct(buffers.iter().map(|buffer| &buffer.name))?;
        require(buffers.iter().any(|buffer| buffer.role == Role::Output), || {
            "no [[buffer]] has role = \"output\", so nothing could be checked".into()
        })?;
        for buffer in buffers {
            let name = &buffer.name;
            self.formula(&buffer.length.0, &ParamSpace::new()).map_err(|cause| format!("buffer `{name}`: {cause}"))?;
            let is_passed = args.iter().any(|arg| matches!(arg, Arg::Buffer(passed) if passed == name));
            require(is_passed, || format!("buffer `{name}` is not in args"))?;
        }
        args.iter().try_for_each(|arg| match arg {
            Arg::Buffer(name) => require(buffers.iter().any(|buffer| buffer.name == *name), || {
                format!("args: no [[buffer]] is named `{name}`")
            }),
            Arg::I32(amount) | Arg::I64(amount) | Arg::F32(amount) => {
                self.formula(&amount.0, &ParamSpace::new()).map_err(|cause| format!("args: {cause}"))
            }
        })
    }

    fn reference(&self) -> Check {
        self.formula(&self.manifest.reference.terms.0, &ParamSpace::new())?;
        self.code(&self.manifest.reference.launch, &ParamSpace::new())
    }

    fn kernel(&self, kernel: &Kernel) -> Check {
        identifier(&kernel.name)?;
        for (name, values) in &kernel.params {
            identifier(name)?;
            require(!values.is_empty(), || format!("parameter `{name}` has no values"))?;
            distinct(values.iter().map(ParamValue::to_string))?;
            values.iter().try_for_each(|value| match value {
                ParamValue::Text(text) => identifier(text),
                ParamValue::Number(number) => require(number.is_finite(), || format!("`{name}` cannot be {number}")),
            })?;
        }
        distinct(kernel.params.keys().map(|name| cuda::macro_name(name)))?;
        let combinations = kernel.params.values().fold(1usize, |count, values| count.saturating_mul(values.len()));
        require(combinations <= MAX_COMBINATIONS, || {
            format!("its parameters have {combinations} combinations, and the limit is {MAX_COMBINATIONS}")
        })?;
        self.labels(&kernel.labels)?;
        self.constraints(&kernel.constraints, &kernel.params)?;
        self.code(&kernel.launch, &kernel.params)?;
        require(self.manifest.space_of(kernel).candidates().next().is_some(), || {
            "its constraints rule out every combination of its parameters".into()
        })
    }

    fn code(&self, code: &Code, params: &ParamSpace) -> Check {
        identifier(&code.entry)?;
        if self.manifest.kind == PackKind::Native {
            return Ok(());
        }
        self.files.text(code.source.as_deref().ok_or("launch needs a `source` file")?)?;
        for (field, sizes) in [("grid", &code.grid), ("block", &code.block)] {
            require((1..=3).contains(&sizes.len()), || format!("`{field}` needs 1 to 3 sizes, not {}", sizes.len()))?;
        }
        let mut amounts = code.grid.iter().chain(&code.block).chain(&code.shared_bytes);
        amounts.try_for_each(|amount| self.formula(&amount.0, params))
    }

    fn family(&self, family: &Family) -> Check {
        require(family.weight > 0, || "weight must be at least 1, but is 0".into())?;
        self.labels(&family.labels)?;
        self.constraints(&family.constraints, &ParamSpace::new())?;
        let dims = family.dims.keys().map(|name| (name.clone(), 1.0)).collect();
        let outline = kernelfleet_ops::Problem { op: self.op.name.clone(), dims, labels: BTreeMap::new() };
        self.op.complete(outline).map_err(|cause| cause.to_string())?;
        let is_drawn = |name: &String| matches!(family.dims.get(name), Some(Draw::OneOf(_) | Draw::Range(_)));
        family.dims.iter().try_for_each(|(dim, draw)| match draw {
            Draw::OneOf(values) => {
                require(!values.is_empty() && values.iter().all(|value| value.is_finite() && *value >= 0.0), || {
                    format!("`{dim}` needs numbers that are not negative, but has {values:?}")
                })
            }
            Draw::Range(range) => require(range.min > 0 && !range.multiples().is_empty(), || {
                format!("`{dim}` needs a min above 0 and a multiple of step up to max, but has {range:?}")
            }),
            Draw::Derived(amount) => match amount.0.names().iter().find(|name| !is_drawn(name)) {
                Some(name) => Err(format!("`{dim}` uses `{name}`, which is not a dim with a list or a range")),
                None => Ok(()),
            },
        })
    }

    fn labels(&self, labels: &Labels) -> Check {
        labels.iter().try_for_each(|(label, values)| {
            require(self.op.has_label(label), || format!("{} has no label `{label}`", self.op.name))?;
            require(!values.is_empty(), || format!("label `{label}` has no values"))
        })
    }

    fn constraints(&self, constraints: &[Constraint], params: &ParamSpace) -> Check {
        constraints.iter().try_for_each(|constraint| self.names(constraint.names(), constraint, params))
    }

    fn formula(&self, formula: &kernelfleet_ops::Formula, params: &ParamSpace) -> Check {
        self.names(formula.names().iter().map(String::as_str), formula, params)
    }

    fn names<'n>(&self, mut names: impl Iterator<Item = &'n str>, text: &impl ToString, params: &ParamSpace) -> Check {
        let is_numeric = |values: &Vec<ParamValue>| values.iter().all(|value| value.as_number().is_some());
        let is_known = |name: &str| match name.strip_prefix("param_") {
            Some(param) => params.get(param).is_some_and(is_numeric),
            None => {
                ["flops", "bytes"].contains(&name)
                    || self.specs.contains(&name)
                    || self.op.has_dim(name)
                    || self.op.label_sized_by(name).is_some()
            }
        };
        names
            .find(|name| !is_known(name))
            .map_or(Ok(()), |name| Err(format!("unknown name `{name}` in `{}`", text.to_string())))
    }
}

fn require(holds: bool, cause: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(cause()) }
}

/// These names become macros, symbols and parts of a candidate's name.
fn identifier(name: &str) -> Check {
    let is_valid = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_');
    require(is_valid, || format!("`{name}` is not a valid name: use letters, digits and `_`, and start with a letter"))
}

fn distinct(mut names: impl Iterator<Item = impl ToString>) -> Check {
    let mut seen = BTreeSet::new();
    names
        .try_for_each(|name| require(seen.insert(name.to_string()), || format!("`{}` appears twice", name.to_string())))
}
