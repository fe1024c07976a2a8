use kernelfleet_ops::ParamValue;

use crate::format::manifest::CandidateEntry;
use crate::model::OpModel;

/// One candidate of a weight file: a kernel, with its parameters.
#[derive(Clone, Copy)]
pub struct Kernel<'m> {
    pub(crate) model: &'m OpModel,
    pub(crate) index: u32,
}

impl<'m> Kernel<'m> {
    /// Empty if the measurements named no candidate. Imported candidates may share a name, and differ in parameters.
    pub fn name(&self) -> &'m str {
        &self.entry().candidate.name
    }

    /// The name as `kernelfleet select` prints it, which is unique: parameters are added where they are needed.
    pub fn id(&self) -> String {
        self.model.display_name(self.index)
    }

    /// The names of its parameters, without `param_`, in order.
    pub fn param_names(&self) -> impl Iterator<Item = &'m str> + use<'m> {
        self.entry().candidate.params.keys().map(String::as_str)
    }

    pub fn param(&self, name: &str) -> Option<f64> {
        self.entry().candidate.params.get(name)?.as_number()
    }

    pub fn text_param(&self, name: &str) -> Option<&'m str> {
        match self.entry().candidate.params.get(name)? {
            ParamValue::Text(text) => Some(text),
            ParamValue::Number(_) => None,
        }
    }

    /// The revisions of its code that were measured. None, if the measurements named none.
    pub fn revisions(&self) -> impl Iterator<Item = &'m str> + use<'m> {
        self.entry().revisions.iter().map(String::as_str).filter(|revision| !revision.is_empty())
    }

    /// Whether `wish` is its name, its kernel's name, or that with some of its parameters: `tiled:block_m=64`.
    pub(crate) fn answers_to(&self, wish: &str) -> bool {
        let (name, params) = (self.name(), &self.entry().candidate.params);
        let has = |part: &str| match part.split_once('=') {
            Some((param, value)) => params.get(param) == Some(&ParamValue::parse(value)),
            None => false,
        };
        let ends = [name.len(), name.find(':').unwrap_or(name.len())];
        ends.into_iter().filter_map(|end| wish.strip_prefix(&name[..end])).any(|rest| match rest.strip_prefix(':') {
            Some(parts) => parts.split(':').all(has),
            None => rest.is_empty() || name.is_empty() && rest.split(':').all(has),
        })
    }

    fn entry(&self) -> &'m CandidateEntry {
        &self.model.section.candidates[self.index as usize]
    }
}

impl std::fmt::Debug for Kernel<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Kernel").field(&self.id()).finish()
    }
}
