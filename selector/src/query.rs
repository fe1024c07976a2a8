use kernelfleet_ops::Device;

/// A problem to pick a kernel for, and where it will run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    pub(crate) op: String,
    pub(crate) dims: Vec<(String, f64)>,
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) device: Device,
    pub(crate) stack: String,
    pub(crate) method: String,
}

impl Query {
    pub fn new(op: &str) -> Self {
        let (dims, labels, device) = Default::default();
        Self { op: op.to_owned(), dims, labels, device, stack: String::new(), method: String::new() }
    }

    pub fn dim(mut self, name: &str, value: f64) -> Self {
        self.dims.push((name.to_owned(), value));
        self
    }

    /// A label that is left out takes the op's default.
    pub fn label(mut self, name: &str, value: &str) -> Self {
        self.labels.push((name.to_owned(), value.to_owned()));
        self
    }

    /// The device's model, as the weight file or the driver names it. Optional when the file knows only one.
    pub fn device(mut self, name: &str) -> Self {
        self.device.name = name.to_owned();
        self
    }

    /// A column of a device table, such as `memory_gb_per_s`. Used only if the weight file lacks the device.
    pub fn device_spec(mut self, name: &str, value: f64) -> Self {
        self.device.specs.insert(name.to_owned(), value);
        self
    }

    /// By default, the stack measured last on the device or, without dates, the one with most samples.
    pub fn stack(mut self, stack: &str) -> Self {
        self.stack = stack.to_owned();
        self
    }

    /// The timing method whose times are wanted. By default, the one with the most samples.
    pub fn method(mut self, method: &str) -> Self {
        self.method = method.to_owned();
        self
    }
}
