use crate::{Device, Op, Params, Problem, dtype_bytes};

/// Everything that a formula can see, for one candidate on one problem and device.
#[derive(Clone, Copy, Debug)]
pub struct Scope<'a> {
    pub op: &'a Op,
    pub problem: &'a Problem,
    pub params: &'a Params,
    pub device: &'a Device,
}

impl Scope<'_> {
    pub fn value(&self, name: &str) -> Option<f64> {
        let present = |value: f64| (!value.is_nan()).then_some(value);
        match name {
            "flops" => present(self.op.flops.evaluate(|name| self.input(name))),
            "bytes" => present(self.op.bytes.evaluate(|name| match name {
                "flops" => self.value(name),
                _ => self.input(name),
            })),
            _ => self.input(name),
        }
    }

    fn input(&self, name: &str) -> Option<f64> {
        if let Some(value) = self.problem.dims.get(name) {
            Some(*value)
        } else if let Some(param) = name.strip_prefix("param_") {
            self.params.get(param)?.as_number()
        } else if let Some(label) = self.op.label_sized_by(name) {
            dtype_bytes(self.problem.labels.get(label)?)
        } else {
            self.device.spec(name)
        }
    }
}
