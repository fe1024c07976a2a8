//! A coordinator and an agent in this process, talking gRPC over loopback as they would across a cluster.

use std::net::Ipv4Addr;
use std::time::Duration;

use kernelfleet_agent::measure::Bench;
use kernelfleet_agent::{Agent, Remote, Spool, Stop};
use kernelfleet_coordinator::Coordinator;
use kernelfleet_corpus::Corpus;
use kernelfleet_proto::v1::operator_service_client::OperatorServiceClient;
use kernelfleet_proto::{message, v1};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use crate::failure::Outcome;
use crate::hardware::agent_failure;
use crate::progress::Progress;

pub struct LocalFleet<'a> {
    pub runtime: &'a Runtime,
    pub corpus: &'a Corpus,
    pub bench: &'a mut Bench,
    pub spool: &'a mut Spool,
}

impl LocalFleet<'_> {
    /// Measures until the campaign is finished, the budget has passed on the wall clock, or `interrupt` is requested.
    pub fn measure(self, campaign: v1::Campaign, budget: Duration, interrupt: &Stop) -> Outcome<v1::CampaignStatus> {
        let Self { runtime, corpus, bench, spool } = self;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let url = Remote::plain(listener.local_addr()?);
        let stop_serving = Stop::default().token();
        runtime.spawn(Coordinator::recover(corpus.clone())?.serve(listener, stop_serving.clone()));
        let _stops_on_return = stop_serving.drop_guard();

        let mut operator = runtime.block_on(async { OperatorServiceClient::new(url.channel()) });
        let failed = |status| anyhow::Error::msg(url.explain(&status));
        let submission = operator.submit_campaign(message!(v1::SubmitCampaignRequest { campaign: Some(campaign) }));
        let submitted = runtime.block_on(submission).map_err(failed)?.into_inner().status.unwrap_or_default();
        let id = submitted.id;

        let stop = Stop::default();
        let (timed, interrupted) = (stop.clone(), interrupt.token());
        runtime.spawn(async move {
            let _ = tokio::time::timeout(budget, interrupted.cancelled()).await;
            timed.request();
        });
        let mut progress = Progress::start(budget, submitted.total - submitted.measured);
        let on_item = &mut |samples: &_| progress.record(samples);
        let agent = Agent { bench, spool, coordinator: url.clone(), until_done: true, campaign_ids: vec![id], on_item };
        let worked = agent.run(runtime, &stop);
        progress.finish();

        // Or a fleet that later used this corpus would take up the problems that the budget left.
        let cancelled = runtime.block_on(operator.cancel_campaign(message!(v1::CancelCampaignRequest { id })));
        worked.map_err(agent_failure)?;
        cancelled.map_err(failed)?;
        let response = runtime.block_on(operator.get_campaign(message!(v1::GetCampaignRequest { id })));
        Ok(response.map_err(failed)?.into_inner().status.unwrap_or_default())
    }
}
