use kernelfleet_proto::v1;

use super::work_id::Lane;
use crate::built_in_ops::built_in_serves;
use crate::campaign::{Campaign, Measure, PackChoice};

/// What scheduling needs to know of an agent.
pub(crate) struct Agent {
    /// The corpus's name for the model, as in [`Campaign::devices`].
    pub device: String,
    pub unit: String,
    pub packs: Vec<v1::Pack>,
    /// The ops that it defines as they are built in.
    pub built_in_ops: Vec<String>,
    /// Empty means all.
    pub campaign_ids: Vec<u64>,
}

impl Agent {
    pub(super) fn follows(&self, campaign_id: u64) -> bool {
        self.campaign_ids.is_empty() || self.campaign_ids.contains(&campaign_id)
    }

    /// The lane in which it would do this measure, and the packs that it would use; or why it cannot.
    pub(super) fn lane(&self, campaign: &Campaign, measure: &Measure) -> Result<(Lane, Vec<&v1::Pack>), String> {
        let (device, op) = (&self.device, &measure.op.name);
        if !campaign.devices.is_empty() && !campaign.devices.contains(device) {
            return Err(format!("`{device}` is not among the campaign's devices"));
        }
        if self.built_in_ops.contains(op) && !built_in_serves(&measure.op) {
            return Err(format!("the agent on `{device}` has packs for the built-in {op}, not for this one"));
        }
        let for_op: Vec<_> = self.packs.iter().filter(|pack| pack.op == *op).collect();
        let is_chosen = |pack: &&v1::Pack| {
            let names = |choice: &PackChoice| {
                choice.name == pack.name && (choice.revision.is_empty() || choice.revision == pack.revision)
            };
            measure.packs.is_empty() || measure.packs.iter().any(names)
        };
        let chosen: Vec<_> = for_op.iter().copied().filter(is_chosen).collect();
        if for_op.is_empty() {
            Err(format!("the agent on `{device}` has no pack for {op}"))
        } else if chosen.is_empty() {
            let has: Vec<_> = for_op.iter().map(|pack| format!("{}@{}", pack.name, pack.revision)).collect();
            Err(format!("the agent on `{device}` has none of the campaign's packs for {op}, only {}", has.join(", ")))
        } else {
            Ok((Lane::new(device, &chosen), chosen))
        }
    }
}
