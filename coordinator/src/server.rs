use std::sync::Arc;
use std::time::Duration;

use kernelfleet_corpus::Corpus;
use kernelfleet_proto::MAX_MESSAGE_BYTES;
use kernelfleet_proto::v1::agent_service_server::AgentServiceServer;
use kernelfleet_proto::v1::operator_service_server::OperatorServiceServer;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::CoordinatorError;
use crate::fleet::Fleet;
use crate::service::Service;

/// How stale our view of other coordinators' work may be. About as long as an agent gathers a batch.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// For requests under way at shutdown. A client that keeps its connection open must not keep us alive.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub struct Coordinator {
    fleet: Arc<Fleet>,
}

impl Coordinator {
    /// Reads campaigns and finished work from the corpus. Blocks.
    pub fn recover(corpus: Corpus) -> Result<Self, CoordinatorError> {
        Ok(Self { fleet: Arc::new(Fleet::recover(corpus)?) })
    }

    /// Serves agents and operators until `stop` is cancelled.
    pub async fn serve(self, listener: TcpListener, stop: CancellationToken) -> Result<(), tonic::transport::Error> {
        let service = Service(self.fleet.clone());
        let server = Server::builder()
            .add_service(AgentServiceServer::new(service.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(OperatorServiceServer::new(service).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .serve_with_incoming_shutdown(TcpIncoming::from(listener).with_nodelay(Some(true)), stop.cancelled());
        let housekeeping = async {
            stop.run_until_cancelled(self.keep_polling()).await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            served = server => served,
            () = housekeeping => Ok(()),
        }
    }

    async fn keep_polling(&self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let fleet = self.fleet.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || fleet.poll()).await {
                tracing::warn!("cannot read the corpus, and will try again: {error}");
            }
        }
    }
}
