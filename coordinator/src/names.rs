//! The words for the contract's states and scopes, so that commands, the page and metrics agree.

use kernelfleet_proto::v1::{self, AgentState, CampaignState};

pub fn agent_state_name(state: AgentState) -> &'static str {
    match state {
        AgentState::Idle => "idle",
        AgentState::Measuring => "measuring",
        AgentState::Yielding => "yielding",
        AgentState::Resting => "resting",
        AgentState::SpoolFull => "spool_full",
        AgentState::Paused => "paused",
        _ => "unknown",
    }
}

pub fn campaign_state_name(state: CampaignState) -> &'static str {
    match state {
        CampaignState::Running => "running",
        CampaignState::Waiting => "waiting",
        CampaignState::Finished => "finished",
        CampaignState::BudgetSpent => "budget_spent",
        CampaignState::Cancelled => "cancelled",
        _ => "unknown",
    }
}

pub fn describe_scope(scope: &v1::Scope) -> String {
    let named = [("node", &scope.node), ("unit", &scope.unit)].into_iter().filter(|(_, name)| !name.is_empty());
    let labels = scope.labels.iter().map(|(key, value)| format!("label {key}={value}"));
    let parts: Vec<_> = named.map(|(kind, name)| format!("{kind} {name}")).chain(labels).collect();
    if parts.is_empty() { "the whole fleet".to_owned() } else { parts.join(", ") }
}
