use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use kernelfleet_agent::CoordinatorUrl;
use kernelfleet_coordinator::read_campaign;
use kernelfleet_proto::v1::CampaignState;
use kernelfleet_proto::v1::operator_service_client::OperatorServiceClient;
use kernelfleet_proto::{message, v1};
use tonic::Code;
use tonic::transport::Channel;

use crate::failure::{Failure, OrBadInput, Outcome};
use crate::output::{note, print_line};

/// Prompt for a person, and no load on the coordinator.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Give a campaign file to a coordinator
    Submit(Submit),
}

#[derive(clap::Args)]
struct Submit {
    /// The campaign
    #[arg(value_name = "FILE.toml")]
    file: PathBuf,
    /// The coordinator, as http://HOST:PORT
    #[arg(long, value_name = "URL", env = "KERNELFLEET_COORDINATOR")]
    coordinator: CoordinatorUrl,
    /// Return when the campaign has ended; fail if any of its work could not be measured
    #[arg(long)]
    wait: bool,
}

impl Args {
    pub fn run(self) -> Outcome {
        let Action::Submit(submit) = self.action;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(submit.run())
    }
}

impl Submit {
    async fn run(self) -> Outcome {
        let campaign = Some(read_campaign(&self.file).or_bad_input()?);
        let mut client = OperatorServiceClient::new(self.coordinator.channel());
        let status = match client.submit_campaign(message!(v1::SubmitCampaignRequest { campaign })).await {
            Ok(response) => response.into_inner().status.unwrap_or_default(),
            Err(error) if matches!(error.code(), Code::InvalidArgument | Code::OutOfRange) => {
                return Err(Failure::bad_input(format!("{}: {}", self.file.display(), error.message())));
            }
            Err(error) => return Err(anyhow!(self.coordinator.explain(&error)).into()),
        };
        print_line(format!("submitted campaign {} ({}): {}", status.id, status.name, counts(&status)))?;
        if self.wait {
            return self.wait(client, status.id).await;
        }
        status.notes.iter().for_each(note);
        Ok(())
    }

    /// Outlasts a restart of the coordinator, and says whenever anything changes.
    async fn wait(&self, mut client: OperatorServiceClient<Channel>, id: u64) -> Outcome {
        let mut last_said = String::new();
        loop {
            let news = match client.get_campaign(message!(v1::GetCampaignRequest { id })).await {
                Ok(response) => {
                    let status = response.into_inner().status.unwrap_or_default();
                    match status.state() {
                        CampaignState::Running => format!("running: {}", describe(&status)),
                        CampaignState::Waiting => format!("waiting: {}", describe(&status)),
                        _ => return conclude(&status),
                    }
                }
                Err(error) if error.code() == Code::NotFound => {
                    return Err(anyhow!(self.coordinator.explain(&error)).into());
                }
                Err(error) => format!("{}; will retry", self.coordinator.explain(&error)),
            };
            if news != last_said {
                note(&news);
                last_said = news;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

fn conclude(status: &v1::CampaignStatus) -> Outcome {
    let ending = match status.state() {
        CampaignState::Finished => "finished",
        CampaignState::BudgetSpent => "spent its budget",
        _ => "was cancelled",
    };
    let summary = format!("campaign {} ({}) {ending}: {}", status.id, status.name, describe(status));
    if status.skipped > 0 || status.state() == CampaignState::Cancelled {
        return Err(anyhow!(summary).into());
    }
    Ok(print_line(summary)?)
}

fn counts(status: &v1::CampaignStatus) -> String {
    let skipped = if status.skipped > 0 { format!(", {} skipped", status.skipped) } else { String::new() };
    format!("{} of {} measured{skipped}", status.measured, status.total)
}

pub(super) fn describe(status: &v1::CampaignStatus) -> String {
    status.notes.iter().fold(counts(status), |text, note| format!("{text}; {note}"))
}
