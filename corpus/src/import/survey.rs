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
    described: BTreeMap<String, Device>,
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
            described: BTreeMap::new(),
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
        match self.ops.get(&op.name) {
            Some(first) if (&first.dims, &first.labels) == (&op.dims, &op.labels) => {}
            Some(_) => return Err(format!("the file has two ops called {}, with different fields", op.name)),
            None => {
                op.validate(|_| true).map_err(|error| error.to_string())?;
                self.ops.insert(op.name.clone(), op.clone());
            }
        }
        if !self.devices.contains_key(&sample.device) {
            let device = self.described.remove(&sample.device).unwrap_or_else(|| Device::named(&sample.device));
            self.devices.insert(sample.device.clone(), device);
        }
        let known = self.catalog.device(&sample.device).or_else(|| builtin::device(&sample.device));
        self.suspects.observe(op, known.unwrap_or(&self.devices[&sample.device]), &sample, self.has_own_columns);
        self.digest.add(RowsDigest::of(op, &sample));
        self.failures += u64::from(sample.status != Status::Ok);
        Ok(())
    }

    fn device(&mut self, device: Device) {
        self.described.entry(device.name.clone()).or_insert(device);
    }

    fn note(&mut self, warning: String) {
        self.notes.push(warning);
    }

    fn watch_extra(&mut self) {
        self.has_own_columns = true;
    }
}
