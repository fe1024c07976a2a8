//! Joins the scheduler to the corpus. Everything here may block, and nothing here outlives the process.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use kernelfleet_corpus::{BatchId, Corpus, Cursor, Stored, WorkDone};
use kernelfleet_ops::{Catalog, Device, Op, Sample, Space, builtin};
use kernelfleet_proto::v1;
use prost::Message;
use sha2::{Digest, Sha256};

use crate::CoordinatorError::{self, Invalid};
use crate::built_in_ops::{built_in_serves, is_built_in, known_op};
use crate::campaign::{Campaign, CampaignSpec};
use crate::record::{self, Event};
use crate::schedule::{Agent, Scheduler, WorkId};

type Result<T> = std::result::Result<T, CoordinatorError>;

pub(crate) struct Fleet {
    corpus: Corpus,
    /// Taken last, and never held while the store is in use.
    scheduler: Mutex<Scheduler>,
    next_record: Mutex<u64>,
    batches: Mutex<Cursor>,
    catalog: Mutex<Arc<Catalog>>,
    /// Packs of built-in ops that the corpus has had no use for yet.
    unused_spaces: Mutex<Vec<Space>>,
}

/// A request that panicked must not take the others with it: at worst, some work is measured twice.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Ids that no coordinator made name no work of ours.
pub(crate) fn work_ids(texts: &[String]) -> Vec<WorkId> {
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}

impl Fleet {
    pub fn recover(corpus: Corpus) -> Result<Self> {
        let (scheduler, next_record, batches, catalog, unused_spaces) = Default::default();
        let fleet = Self { corpus, scheduler, next_record, batches, catalog, unused_spaces };
        fleet.poll()?;
        Ok(fleet)
    }

    pub fn scheduler(&self) -> MutexGuard<'_, Scheduler> {
        lock(&self.scheduler)
    }

    /// Lets leases expire, and learns what other coordinators have written.
    pub fn poll(&self) -> Result<()> {
        self.scheduler().expire(Instant::now());
        let done = self.corpus.new_work_ids(&mut lock(&self.batches))?;
        self.record_work(done);
        self.read_records()
    }

    pub fn submit(&self, campaign: v1::Campaign) -> Result<v1::CampaignStatus> {
        let spec = CampaignSpec::resolve(campaign, &*self.read_catalog()?).map_err(Invalid)?;
        Campaign::check(spec.clone()).map_err(Invalid)?;
        let number = self.corpus.append_record(record::LOG, &Event::Submit(spec).encode())?;
        self.status(record::campaign_id(number))
    }

    pub fn cancel(&self, campaign_id: u64) -> Result<()> {
        self.status(campaign_id)?;
        self.corpus.append_record(record::LOG, &Event::Cancel { campaign_id }.encode())?;
        self.read_records()
    }

    pub fn status(&self, campaign_id: u64) -> Result<v1::CampaignStatus> {
        self.read_records()?;
        self.scheduler().status(campaign_id).ok_or(CoordinatorError::UnknownCampaign(campaign_id))
    }

    pub fn register(&self, request: v1::RegisterRequest) -> Result<()> {
        let v1::RegisterRequest { agent_id, node, unit, packs, campaign_ids, .. } = request;
        let device = Device::from(request.device.unwrap_or_default());
        let required = [("agent_id", &agent_id), ("unit", &unit), ("device.name", &device.name)];
        if let Some((name, _)) = required.iter().find(|(_, value)| value.is_empty()) {
            return Err(Invalid(format!("`{name}` is empty")));
        }
        let ops = request.ops.into_iter().map(|op| Ok(op.try_into()?)).collect::<Result<Vec<Op>>>()?;
        let spaces = packs.iter().map(|pack| Ok(pack.clone().try_into()?)).collect::<Result<Vec<Space>>>()?;
        if let Some(space) = spaces.iter().find(|space| !ops.iter().any(|op| op.name == space.op)) {
            return Err(Invalid(format!("pack `{}` is for `{}`, which is not in `ops`", space.pack, space.op)));
        }
        // A built-in op enters the corpus with its first samples, so it never displaces a user's op of its name.
        let (built_in, own): (Vec<_>, Vec<_>) = ops.into_iter().partition(is_built_in);
        let built_in_ops: Vec<_> = built_in.into_iter().map(|op| op.name).collect();
        own.iter().try_for_each(|op| self.corpus.register_op(op))?;
        let catalog = self.read_catalog()?;
        for space in spaces {
            if !built_in_ops.contains(&space.op) || catalog.ops.get(&space.op).is_some_and(built_in_serves) {
                self.corpus.register_space(&space)?;
            } else {
                let mut unused = lock(&self.unused_spaces);
                unused.retain(|known| *known != space);
                unused.push(space);
            }
        }
        self.corpus.register_reported_device(&device)?;
        // A campaign that another coordinator has just accepted must not look finished to this agent.
        self.read_records()?;
        let device = model_name(&device.name, &*self.read_catalog()?);
        tracing::info!("an agent on {node:?} registered {device:?}, unit {unit:?}");
        let agent = Agent { device, unit, packs, built_in_ops, campaign_ids };
        self.scheduler().register(&agent_id, agent, &work_ids(&request.held_work_ids), Instant::now());
        Ok(())
    }

    pub fn lease(&self, agent_id: &str) -> Result<v1::LeaseWorkResponse> {
        let offer = self.scheduler().lease(agent_id, Instant::now())?;
        // Now, since the samples may go to a coordinator that never met this agent.
        self.store_spaces(|space| offer.item.iter().any(|item| item.packs.contains(&space.pack)))?;
        Ok(offer)
    }

    /// When this returns `Ok`, the batch is durable.
    pub fn report(&self, batch: v1::ReportBatchRequest) -> Result<Stored> {
        let id = BatchId::parse(&batch.batch_id)?;
        // Our own encoding, since some protobuf libraries write maps in another order each time.
        let digest = format!("{:x}", Sha256::digest(batch.encode_to_vec()));
        let mut catalog = lock(&self.catalog).clone();
        let (mut samples, mut built_in_ops) = (Vec::new(), BTreeSet::new());
        for (sample, number) in batch.samples.into_iter().zip(1..) {
            let invalid = |cause| Invalid(format!("invalid batch {id}: sample {number}: {cause}"));
            let sample = Sample::try_from(sample).map_err(|error| invalid(error.to_string()))?;
            let problem = &sample.problem;
            let fits = |op: Option<&Op>| op.is_some_and(|op| op.complete(problem.clone()).is_ok());
            if !fits(catalog.ops.get(&problem.op)) && !built_in_ops.contains(&problem.op) {
                // Another coordinator may have registered the op since we looked.
                catalog = self.read_catalog()?;
            }
            if !fits(catalog.ops.get(&problem.op)) {
                let unknown = |_| invalid(format!("unknown op `{}`: register it first", problem.op));
                let op = known_op(&problem.op, &catalog).map_err(unknown)?;
                op.complete(problem.clone()).map_err(|error| invalid(error.to_string()))?;
                built_in_ops.insert(problem.op.clone());
            }
            samples.push(sample);
        }
        let stored = self.corpus.put_batch(&id, &digest, &samples)?;
        // After the batch, so that a refused one leaves no trace. If this fails, the sender's retry repeats it.
        for name in built_in_ops {
            self.corpus.register_op(known_op(&name, &catalog).map_err(Invalid)?)?;
        }
        let measured = BTreeSet::from_iter(samples.iter().map(|sample| &sample.revision));
        self.store_spaces(|space| measured.contains(&space.revision))?;
        if lock(&self.batches).mark_seen(&id) {
            let done = WorkDone::from;
            self.record_work(samples.into_iter().map(done));
        }
        Ok(stored)
    }

    fn store_spaces(&self, is_used: impl Fn(&Space) -> bool) -> Result<()> {
        let used: Vec<_> = lock(&self.unused_spaces).iter().filter(|space| is_used(space)).cloned().collect();
        used.iter().try_for_each(|space| self.corpus.register_space(space))?;
        lock(&self.unused_spaces).retain(|space| !used.contains(space));
        Ok(())
    }

    fn record_work(&self, done: impl IntoIterator<Item = WorkDone>) {
        let ledger = &mut self.scheduler().ledger;
        for WorkDone { work_id, campaign, unit, cost_us, .. } in done {
            if let Ok(work) = work_id.parse() {
                ledger.record_measured(work, &unit);
                ledger.record_cost(&campaign, cost_us.unwrap_or(0.0));
            }
        }
    }

    fn read_records(&self) -> Result<()> {
        let mut next_record = lock(&self.next_record);
        for (number, bytes) in self.corpus.records(record::LOG, *next_record)? {
            let unreadable = |cause| CoordinatorError::Record { number, cause };
            match Event::decode(&bytes).map_err(unreadable)? {
                Event::Submit(spec) => {
                    let (mut campaign, catalog) = (Campaign::check(spec).map_err(unreadable)?, self.read_catalog()?);
                    let devices = BTreeSet::from_iter(campaign.devices.iter().map(|name| model_name(name, &catalog)));
                    campaign.devices = devices.into_iter().collect();
                    self.scheduler().submit(record::campaign_id(number), campaign);
                }
                Event::Cancel { campaign_id } => self.scheduler().cancel(campaign_id),
            }
            *next_record = number + 1;
        }
        Ok(())
    }

    fn read_catalog(&self) -> Result<Arc<Catalog>> {
        let catalog = Arc::new(self.corpus.catalog()?);
        *lock(&self.catalog) = catalog.clone();
        Ok(catalog)
    }
}

/// One name for a model, whichever of its aliases a campaign or a driver uses.
fn model_name(name: &str, catalog: &Catalog) -> String {
    catalog.device(name).or_else(|| builtin::device(name)).map_or(name, |device| &device.name).to_owned()
}
