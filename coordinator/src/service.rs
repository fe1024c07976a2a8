//! The gRPC face of the fleet.

use std::sync::Arc;
use std::time::Instant;

use kernelfleet_corpus::Stored;
use kernelfleet_ops::printable;
use kernelfleet_proto::v1::agent_service_server::AgentService;
use kernelfleet_proto::v1::operator_service_server::OperatorService;
use kernelfleet_proto::{message, v1};
use tonic::{Request, Response, Status};

use crate::metrics::Metrics;
use crate::{CoordinatorError, limits};
use crate::fleet::{Fleet, work_ids};

/// A reason is kept in memory for each declined item.
const MAX_REASON_CHARS: usize = 500;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub(crate) struct Service(pub Arc<Fleet>, pub Arc<Metrics>);

impl Service {
    /// Runs off the async threads, and to the end even if the caller hangs up.
    async fn answer<A: Send + 'static, B: Send + 'static>(
        &self,
        request: Request<A>,
        handle: fn(&Fleet, A) -> Result<B, CoordinatorError>,
    ) -> Reply<B> {
        let fleet = self.0.clone();
        let handled = tokio::task::spawn_blocking(move || {
            // The extensions hold the call's share of its lane.
            let (_metadata, _extensions, request) = request.into_parts();
            handle(&fleet, request)
        });
        let handled = handled.await;
        Ok(Response::new(handled.map_err(|error| Status::internal(error.to_string()))??))
    }
}

#[tonic::async_trait]
impl AgentService for Service {
    async fn register(&self, request: Request<v1::RegisterRequest>) -> Reply<v1::RegisterResponse> {
        limits::check_registration(request.get_ref())?;
        self.answer(request, |fleet, request| fleet.register(request).map(|()| Default::default())).await
    }

    async fn heartbeat(&self, request: Request<v1::HeartbeatRequest>) -> Reply<v1::HeartbeatResponse> {
        self.answer(request, |fleet, request| {
            fleet.scheduler().heartbeat(&request.agent_id, &work_ids(&request.held_work_ids), Instant::now())?;
            Ok(Default::default())
        })
        .await
    }

    async fn lease_work(&self, request: Request<v1::LeaseWorkRequest>) -> Reply<v1::LeaseWorkResponse> {
        self.answer(request, |fleet, request| fleet.lease(&request.agent_id)).await
    }

    async fn decline_work(&self, request: Request<v1::DeclineWorkRequest>) -> Reply<v1::DeclineWorkResponse> {
        self.answer(request, |fleet, request| {
            let unknown = |()| CoordinatorError::Invalid(format!("`{}` is not a work id", request.work_id));
            let reason = printable(&request.reason, MAX_REASON_CHARS);
            fleet.scheduler().ledger.record_declined(request.work_id.parse().map_err(unknown)?, &reason);
            Ok(Default::default())
        })
        .await
    }

    async fn return_work(&self, _: Request<v1::ReturnWorkRequest>) -> Reply<v1::ReturnWorkResponse> {
        Err(Status::unimplemented("return_work"))
    }

    async fn report_batch(&self, request: Request<v1::ReportBatchRequest>) -> Reply<v1::ReportBatchResponse> {
        let samples = request.get_ref().samples.len() as u64;
        let reply = self.answer(request, |fleet, batch| {
            limits::check_batch(&batch)?;
            Ok(message!(v1::ReportBatchResponse { already_stored: fleet.report(batch)? == Stored::Already }))
        });
        reply.await.inspect(|reply| self.1.record_batch(samples, reply.get_ref().already_stored))
    }

    async fn deregister(&self, request: Request<v1::DeregisterRequest>) -> Reply<v1::DeregisterResponse> {
        self.answer(request, |fleet, request| {
            fleet.scheduler().deregister(&request.agent_id);
            Ok(Default::default())
        })
        .await
    }
}

#[tonic::async_trait]
impl OperatorService for Service {
    async fn submit_campaign(&self, request: Request<v1::SubmitCampaignRequest>) -> Reply<v1::SubmitCampaignResponse> {
        self.answer(request, |fleet, request| {
            let status = fleet.submit(request.campaign.unwrap_or_default())?;
            tracing::info!("campaign {} ({}) was submitted", status.id, status.name);
            Ok(message!(v1::SubmitCampaignResponse { status: Some(status) }))
        })
        .await
    }

    async fn get_campaign(&self, request: Request<v1::GetCampaignRequest>) -> Reply<v1::GetCampaignResponse> {
        self.answer(request, |fleet, request| {
            Ok(message!(v1::GetCampaignResponse { status: Some(fleet.status(request.id)?) }))
        })
        .await
    }

    async fn plan_campaign(&self, _: Request<v1::PlanCampaignRequest>) -> Reply<v1::PlanCampaignResponse> {
        Err(Status::unimplemented("plan_campaign"))
    }

    async fn list_campaigns(&self, _: Request<v1::ListCampaignsRequest>) -> Reply<v1::ListCampaignsResponse> {
        Err(Status::unimplemented("list_campaigns"))
    }

    async fn list_ops(&self, _: Request<v1::ListOpsRequest>) -> Reply<v1::ListOpsResponse> {
        Err(Status::unimplemented("list_ops"))
    }

    async fn get_fleet(&self, _: Request<v1::GetFleetRequest>) -> Reply<v1::GetFleetResponse> {
        Err(Status::unimplemented("get_fleet"))
    }

    async fn pause_fleet(&self, _: Request<v1::PauseFleetRequest>) -> Reply<v1::PauseFleetResponse> {
        Err(Status::unimplemented("pause_fleet"))
    }

    async fn resume_fleet(&self, _: Request<v1::ResumeFleetRequest>) -> Reply<v1::ResumeFleetResponse> {
        Err(Status::unimplemented("resume_fleet"))
    }

    async fn release_work(&self, _: Request<v1::ReleaseWorkRequest>) -> Reply<v1::ReleaseWorkResponse> {
        Err(Status::unimplemented("release_work"))
    }

    async fn cancel_campaign(&self, request: Request<v1::CancelCampaignRequest>) -> Reply<v1::CancelCampaignResponse> {
        self.answer(request, |fleet, request| fleet.cancel(request.id).map(|()| Default::default())).await
    }
}
