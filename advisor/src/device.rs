/// A GPU or CPU model. [`Advisor::device`](crate::Advisor::device) gives those whose specs are known.
#[derive(Clone, Debug, PartialEq)]
pub struct Device(kernelfleet_ops::Device);

impl Device {
    pub fn new(name: &str) -> Self {
        Self(kernelfleet_ops::Device::named(name))
    }

    /// A column of a device table: `memory_gb`, `memory_gb_per_s`, `tflops_f16`, `sm_count` or `l2_mb`.
    #[must_use]
    pub fn with_spec(mut self, name: &str, value: f64) -> Self {
        self.0.specs.insert(name.to_owned(), value);
        self
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn spec(&self, name: &str) -> Option<f64> {
        self.0.spec(name)
    }

    #[doc(hidden)]
    pub fn from_table(row: kernelfleet_ops::Device) -> Self {
        Self(row)
    }

    #[doc(hidden)]
    pub fn row(&self) -> &kernelfleet_ops::Device {
        &self.0
    }
}
