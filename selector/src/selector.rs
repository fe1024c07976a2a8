use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use kernelfleet_ops::Problem;

use crate::format::{MAX_FILE_BYTES, WeightFile};
use crate::model::setting::Surroundings;
use crate::{Choice, LoadError, Query, SelectError};

/// A loaded weight file. Share one between threads.
#[derive(Clone, Debug)]
pub struct Selector {
    file: WeightFile,
}

impl Selector {
    /// Reads and checks a weight file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        let unreadable = |cause| LoadError::Unreadable { path: path.as_ref().to_owned(), cause };
        let file = File::open(&path).map_err(unreadable)?;
        let length = file.metadata().map_err(unreadable)?.len();
        if length > MAX_FILE_BYTES {
            return Err(LoadError::TooLarge { limit: MAX_FILE_BYTES });
        }
        let mut bytes = Vec::with_capacity(length as usize);
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        Self::from_bytes(&bytes)
    }

    /// Pretrained weights for the built-in ops on common NVIDIA GPUs. They predict times, and offer no choice of kernel.
    #[cfg(feature = "builtin")]
    pub fn builtin() -> Result<Self, LoadError> {
        Self::from_bytes(include_bytes!("../builtin/weights.safetensors"))
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, LoadError> {
        WeightFile::from_bytes(bytes).map(|file| Self { file })
    }

    /// Ranks the candidates that can run the problem.
    pub fn select(&self, query: &Query) -> Result<Choice<'_>, SelectError> {
        let model = self.file.op(&query.op)?;
        let (dims, labels) = (query.dims.iter().cloned(), query.labels.iter().cloned());
        let problem =
            Problem { op: query.op.clone(), dims: BTreeMap::from_iter(dims), labels: BTreeMap::from_iter(labels) };
        let problem = model.op().complete(problem).map_err(|error| SelectError::BadProblem(error.to_string()))?;
        let device = &query.device;
        let around = Surroundings {
            device: &device.name,
            specs: Some(device),
            stack: &query.stack,
            method: &query.method,
            literal: false,
        };
        Choice::new(model.setting(&around, model.labels_of(&problem))?, &problem)
    }

    #[doc(hidden)]
    pub fn into_file(self) -> WeightFile {
        self.file
    }
}
