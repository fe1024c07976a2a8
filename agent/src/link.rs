//! The agent's side of the conversation with a coordinator that may restart at any moment.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kernelfleet_proto::v1::agent_service_client::AgentServiceClient;
use kernelfleet_proto::{MAX_MESSAGE_BYTES, message, v1};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use crate::CoordinatorUrl;
use crate::measure::Inventory;

/// As the contract asks: a sixth of a lease.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Link {
    client: AgentServiceClient<Channel>,
    registration: Arc<v1::RegisterRequest>,
    /// Work that is leased to us and not yet in the corpus.
    held: Arc<Mutex<BTreeSet<String>>>,
}

/// Whether sending the same request again is pointless.
pub(crate) fn is_permanent(status: &Status) -> bool {
    matches!(status.code(), Code::InvalidArgument | Code::AlreadyExists | Code::OutOfRange)
}

impl Link {
    pub fn new(url: &CoordinatorUrl, node: &str, inventory: &Inventory, campaign_ids: Vec<u64>) -> Self {
        let packs = inventory.packs.iter().map(|installed| {
            let mut pack = v1::Pack::from(installed.space.clone());
            pack.stack.clone_from(&installed.stack);
            pack
        });
        let registration = message!(v1::RegisterRequest {
            agent_id: uuid::Uuid::new_v4().to_string(),
            node: node.to_owned(),
            unit: inventory.unit.clone(),
            device: Some(inventory.device.clone().into()),
            ops: inventory.ops.iter().cloned().map(Into::into).collect(),
            packs: packs.collect(),
            campaign_ids,
        });
        let client = AgentServiceClient::new(url.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Self { client, registration: Arc::new(registration), held: Arc::default() }
    }

    pub async fn register(&self) -> Result<(), Status> {
        let mut request = v1::RegisterRequest::clone(&self.registration);
        request.held_work_ids = self.held().iter().cloned().collect();
        self.client.clone().register(request).await.map(drop)
    }

    /// Never returns. Failures are left for the main loop to meet and report.
    pub async fn send_heartbeats(mut self) {
        loop {
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            let held_work_ids = self.held().iter().cloned().collect();
            let request = message!(v1::HeartbeatRequest { agent_id: self.agent_id(), held_work_ids });
            if self.client.heartbeat(request).await.is_err_and(|status| status.code() == Code::NotFound) {
                let _ = self.register().await;
            }
        }
    }

    pub async fn lease(&self) -> Result<v1::LeaseWorkResponse, Status> {
        let request = message!(v1::LeaseWorkRequest { agent_id: self.agent_id() });
        let offer = self.client.clone().lease_work(request).await.map(Response::into_inner)?;
        self.held().extend(offer.item.iter().map(|item| item.id.clone()));
        Ok(offer)
    }

    pub async fn decline(&self, work_id: String, reason: String) -> Result<(), Status> {
        self.held().remove(&work_id);
        let request = message!(v1::DeclineWorkRequest { agent_id: self.agent_id(), work_id, reason });
        self.client.clone().decline_work(request).await.map(drop)
    }

    /// Lets go of the batch's work once it is stored.
    pub async fn report(&self, batch: &v1::ReportBatchRequest) -> Result<(), Status> {
        self.client.clone().report_batch(batch.clone()).await?;
        batch.samples.iter().for_each(|sample| drop(self.held().take(&sample.work_id)));
        Ok(())
    }

    pub async fn deregister(&self) -> Result<(), Status> {
        self.client.clone().deregister(message!(v1::DeregisterRequest { agent_id: self.agent_id() })).await.map(drop)
    }

    pub fn held(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn agent_id(&self) -> String {
        self.registration.agent_id.clone()
    }
}
