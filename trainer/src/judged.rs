//! Puts a table's row to a model that may have been trained on an earlier or later definition of the op.

use kernelfleet_ops::{DefaultValue, Op, Problem};
use kernelfleet_selector::internal::{OpModel, Setting, Surroundings};

use crate::data::{Row, Table};

pub(crate) struct Judged<'m> {
    pub setting: Setting<'m>,
    pub problem: Problem,
    pub dims: Vec<f64>,
}

impl<'m> Judged<'m> {
    /// `None` if the model's op cannot express the row's problem.
    pub fn new(model: &'m OpModel, table: &Table, row: &Row) -> Option<Self> {
        let problem = translate(table.problem(row), &table.op, model.op())?;
        let context = &table.contexts[row.context as usize];
        let device = &table.devices[context.device];
        let around = Surroundings {
            device: &device.name,
            specs: Some(device),
            stack: &context.stack,
            method: &context.method,
            literal: true,
        };
        let setting = model.setting(&around, model.labels_of(&problem)).ok()?;
        Some(Self { setting, dims: model.dims_of(&problem), problem })
    }
}

/// A dim or label that `to` lacks may be dropped only where it has its default.
pub(crate) fn translate(problem: Problem, from: &Op, to: &Op) -> Option<Problem> {
    if (&from.dims, &from.labels) == (&to.dims, &to.labels) {
        return Some(problem);
    }
    let mut shared = problem.clone();
    shared.dims.retain(|dim, value| to.has_dim(dim) || from.defaults.get(dim) != Some(&DefaultValue::Number(*value)));
    shared.labels.retain(|label, _| to.has_label(label));
    (from.complete(shared.clone()).ok()? == problem).then(|| to.complete(shared).ok())?
}
