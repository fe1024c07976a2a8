//! The first pass over a file: checks every row, and keeps only what the catalog and the batch id need.

use std::collections::BTreeMap;

use kernelfleet_ops::{Catalog, Device, Op, Sample, Status, builtin};

use super::Sink;
use super::digest::RowsDigest;
use super::suspects::Suspects;
use crate::batch::check_sample;

pub(super) struct Survey<'a> {
    catalog: &'a Catalog,
    pub(super) digest: RowsDigest,
    pub(super) failures: u64,
    pub(super) ops: BTreeMap<String, Op>,
    /// By the name that the samples give, with the specs that the file gives.
    pub(super) devices: BTreeMap<String, Device>,
    notes: Vec<String>,
    has_own_columns: bool,
    suspects: Suspects,
}

impl<'a> Survey<'a> {
    pub(super) fn new(catalog: &'a Catalog) -> Self {
        Self {
            catalog,
            digest: RowsDigest::default(),
            failures: 0,
            ops: BTreeMap::new(),
            devices: BTreeMap::new(),
            notes: Vec::new(),
            has_own_columns: false,
            suspects: Suspects::default(),
        }
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        [self.notes.clone(), self.suspects.warnings()].concat()
    }
}

impl Sink for Survey<'_> {
    fn sample(&mut self, op: &Op, sample: Sample) -> Result<(), String> {
        check_sample(&sample)?;
        if !self.ops.contains_key(&op.name) {
            op.validate(|_| true).map_err(|error| error.to_string())?;
            self.ops.insert(op.name.clone(), op.clone());
        }
        if !self.devices.contains_key(&sample.device) {
            self.devices.insert(sample.device.clone(), Device::named(&sample.device));
        }
        let known = self.catalog.device(&sample.device).or_else(|| builtin::device(&sample.device));
        self.suspects.observe(op, known.unwrap_or(&self.devices[&sample.device]), &sample, self.has_own_columns);
        self.digest.add(RowsDigest::of(op, &sample));
        self.failures += u64::from(sample.status != Status::Ok);
        Ok(())
    }

    fn unknown_columns(&mut self, names: &[&str]) {
        self.has_own_columns = !names.is_empty();
        if self.has_own_columns {
            self.notes.push(format!("kept in `extra`, but not used in training: `{}`", names.join("`, `")));
        }
    }
}
